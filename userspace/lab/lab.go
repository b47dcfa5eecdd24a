// Package lab builds small networks out of namespaces and veth pairs, with no route to anywhere else.
//
// A lab is held by file descriptors alone, so the kernel clears it away however the process ends. Only Publish
// leaves something that needs Close.
package lab

import (
	"errors"
	"slices"
	"sync"
)

// Lab owns hosts and pin folders. The zero Lab is empty and ready.
type Lab struct {
	mu       sync.Mutex
	cleanups []func() error
}

// Close lets go of everything in the lab. A namespace lives on until its last socket and process have gone.
func (l *Lab) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, cleanup := range slices.Backward(l.cleanups) {
		errs = append(errs, cleanup())
	}
	l.cleanups = nil
	return errors.Join(errs...)
}

func (l *Lab) onClose(cleanup func() error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleanups = append(l.cleanups, cleanup)
}
