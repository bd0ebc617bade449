// kule log.

package main

var logCommands []command
