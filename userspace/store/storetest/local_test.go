package storetest

import (
	"testing"

	"weir/userspace/store"
)

func TestTheEmbeddedStoreKeepsTheContract(t *testing.T) {
	Suite{Open: func(t *testing.T, _ *Clock) store.Store {
		local := must(store.Open(t.TempDir(), must(store.ThisMachine())))
		t.Cleanup(func() { local.Close() })
		return local
	}}.Run(t)
}
