// Questions: a connection that the policy holds waits here for the user's answer.

package main

// An answer is how a question ended. The zero value refuses.
type answer int

const (
	answerUnasked  answer = iota // too many questions were open, or the run or the client went away
	answerApprove                // this connection passes
	answerRemember               // it passes, and so do later ones to that host and port
	answerDeny
	answerTimedOut
)
