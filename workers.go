// Spreading the walk of a tree over threads.

package main

import "sync"

// A workerPool spreads a walk over a fixed number of threads. Its maker is the first of them.
type workerPool chan struct{}

func newWorkerPool(size int) workerPool {
	c := make(workerPool, size)
	c <- struct{}{}
	return c
}

// do hands work to a free thread, or else does it.
func (c workerPool) do(wg *sync.WaitGroup, work func()) {
	select {
	case c <- struct{}{}:
		wg.Go(func() {
			work()
			<-c
		})
	default:
		work()
	}
}

// batches splits a very full directory's n names. Smaller batches would only queue for the directory's lock.
func (c workerPool) batches(wg *sync.WaitGroup, n int, work func(first, end int)) {
	const size = 512
	first := 0
	for ; first+size < n; first += size {
		start := first
		c.do(wg, func() { work(start, start+size) })
	}
	work(first, n)
}

// wait lends the caller's place to others until the work that it handed out is done.
func (c workerPool) wait(wg *sync.WaitGroup) {
	<-c
	wg.Wait()
	c <- struct{}{}
}

func appendLocked[T any](mu *sync.Mutex, list *[]T, item T) {
	mu.Lock()
	defer mu.Unlock()
	*list = append(*list, item)
}
