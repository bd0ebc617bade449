// kule new, list, path and rm.

package main

var taskCommands []command
