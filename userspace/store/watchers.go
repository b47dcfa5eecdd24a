package store

import "sync"

// Watchers is the Watch half of a Store. Its zero value is ready.
type Watchers struct {
	mu  sync.RWMutex
	all []func(Event)
}

// Watch implements Store.
func (w *Watchers) Watch(watcher func(Event)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = append(w.all, watcher)
}

// Tell passes an event to every watcher. Hold no lock: a watcher may read the store.
func (w *Watchers) Tell(event Event) {
	w.mu.RLock()
	all := w.all
	w.mu.RUnlock()
	for _, watcher := range all {
		watcher(event)
	}
}
