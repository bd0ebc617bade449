// kule exec and kule shell.

package main

var execCommands []command
