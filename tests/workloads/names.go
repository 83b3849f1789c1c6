// Spins in a method with a pointer receiver.
package main

// T counts.
type T struct{ sum int }

//go:noinline
func (t *T) Run() {
	for round := 0; round < 500_000_000; round++ {
		t.add(round)
	}
}

func (t *T) add(value int) {
	t.sum = t.sum*31 + value
}

func main() {
	new(T).Run()
}
