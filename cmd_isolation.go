// kule isolation.

package main

var isolationCommands []command
