// kule run and kule agents.

package main

var agentCommands []command
