// Spins in Go, in an inlined function, and in C.
package main

/*
__attribute__((noinline)) void spin_in_c(void) {
	for (volatile long round = 0; round < 2000000; round++) {
	}
}
*/
import "C"

import "time"

var sink int

func inlined() {
	for round := 0; round < 2000000; round++ {
		sink = sink*31 + round
	}
}

//go:noinline
func spinInGo() {
	inlined()
}

//go:noinline
func callC() {
	C.spin_in_c()
}

func main() {
	for start := time.Now(); time.Since(start) < 2*time.Second; {
		spinInGo()
		callC()
	}
}
