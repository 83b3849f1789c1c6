// Writes cpu.pprof and heap.pprof with Go's own profiler.
package main

import (
	"log"
	"os"
	"runtime"
	"runtime/pprof"
)

var kept []byte

//go:noinline
func spin() (sum int) {
	for count := 0; count < 1_000_000_000; count++ {
		sum ^= count
	}
	return sum
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	cpu, err := os.Create("cpu.pprof")
	check(err)
	check(pprof.StartCPUProfile(cpu))
	spin()
	pprof.StopCPUProfile()

	kept = make([]byte, 64<<20)
	runtime.GC()
	heap, err := os.Create("heap.pprof")
	check(err)
	check(pprof.WriteHeapProfile(heap))
}
