// kule questions and kule answer.

package main

var questionCommands []command
