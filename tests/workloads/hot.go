// Spends its time in a call that is too large to be inlined without a profile.
package main

import "os"

var sum int

func mix(value int) int {
	return value*31 + value>>7
}

func large(value int) int {
	for round := 0; round < 8; round++ {
		value = mix(value) ^ mix(value+1) ^ mix(value+2) ^ mix(value+3)
		value = mix(value) ^ mix(value+4) ^ mix(value+5) ^ mix(value+6)
	}
	return value
}

func main() {
	// With an argument it never ends.
	for round := 0; round < 6_000_000 || len(os.Args) > 1; round++ {
		sum += large(round)
	}
}
