// kule secrets.

package main

var secretCommands []command
