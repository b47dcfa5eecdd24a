package loader

import (
	"errors"
	"fmt"
	"io"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// compiled is a Config in the kernel's terms.
type compiled struct {
	settings     bpfConfig
	ports        *bpfPorts
	destinations []ebpf.MapKV
	lists        *lists
}

func (c *Config) compile() (*compiled, error) {
	if err := c.checkCaps(); err != nil {
		return nil, err
	}
	ports, destinations, err := compilePorts(c.Ports)
	if err != nil {
		return nil, err
	}
	settings := c.settings()
	if c.counts(CountHTTP) {
		routes, err := compileRoutes(c.TokenRoutes)
		if err != nil {
			return nil, err
		}
		settings.RouteCount = uint32(len(routes))
		for i, route := range routes {
			settings.Routes[i] = route
		}
	}
	return &compiled{settings, ports, destinations, compileLists(c.Exempt, c.Blocked)}, nil
}

// program is one configuration in the kernel. It never changes; a reload replaces it.
type program struct {
	config Config
	bpfPrograms
	Activities *ebpf.Map `ebpf:"activities"`
}

// kernelTypes saves each reload from reading the kernel's BTF again.
var kernelTypes = btf.NewCache()

// loadProgram loads a program that keeps its state in tables.
func loadProgram(config Config, tables *tables) (*program, error) {
	compiled, err := config.compile()
	if err != nil {
		return nil, err
	}
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	compiled.settings.Seed = tables.seed
	if err := spec.Variables[bpfVarConfig].Set(&compiled.settings); err != nil {
		return nil, err
	}
	spec.Maps[bpfMapPorts].Contents = []ebpf.MapKV{{Key: uint32(0), Value: compiled.ports}}
	spec.Maps[bpfMapGrids].Contents = arrayContents(compiled.lists.grids[:])
	fill(spec.Maps[bpfMapRanges], arrayContents(compiled.lists.ranges))
	fill(spec.Maps[bpfMapDestinations], compiled.destinations)

	p := &program{config: config}
	if err := spec.LoadAndAssign(p, &ebpf.CollectionOptions{MapReplacements: tables.byName, Cache: kernelTypes}); err != nil {
		return nil, fmt.Errorf("load the XDP program: %w", explainLoad(err))
	}
	return p, nil
}

func arrayContents[T any](values []T) []ebpf.MapKV {
	contents := make([]ebpf.MapKV, len(values))
	for i := range values {
		contents[i] = ebpf.MapKV{Key: uint32(i), Value: &values[i]}
	}
	return contents
}

func fill(spec *ebpf.MapSpec, contents []ebpf.MapKV) {
	spec.Contents, spec.MaxEntries = contents, uint32(max(1, len(contents)))
}

// close lets go of the program, which lives on while it is attached.
func (p *program) close() error { return closeAll(&p.bpfPrograms, p.Activities) }

func closeAll(closers ...io.Closer) error {
	var errs []error
	for _, closer := range closers {
		errs = append(errs, closer.Close())
	}
	return errors.Join(errs...)
}
