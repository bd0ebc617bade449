// kule status, diff, commit, rollback, undo and sync.

package main

var reviewCommands []command
