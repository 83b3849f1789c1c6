// After a line on standard input, 50 goroutines each call a function that grows its stack and sleeps.
package main

import (
	"fmt"
	"sync"
	"time"
)

//go:noinline
func deep(depth int) byte {
	var block [1024]byte
	block[depth%len(block)] = byte(depth)
	if depth == 0 {
		time.Sleep(20 * time.Millisecond)
		return 0
	}
	return deep(depth-1) + block[depth/2]
}

//go:noinline
func work() byte {
	// More than a new goroutine's stack holds, so the function starts over after growing it.
	var block [16384]byte
	for index := range block {
		block[index] = byte(index)
	}
	return block[deep(200)]
}

func main() {
	fmt.Scanln()
	var group sync.WaitGroup
	for index := 0; index < 50; index++ {
		group.Add(1)
		go func() {
			defer group.Done()
			work()
		}()
	}
	group.Wait()
}
