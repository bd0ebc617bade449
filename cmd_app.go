// kule app and kule open.

package main

var appCommands []command
