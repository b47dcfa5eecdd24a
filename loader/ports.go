package loader

import (
	"fmt"

	"github.com/cilium/ebpf"
)

// compilePorts returns the rule for each port number, and the rules for particular destinations.
func compilePorts(ports []Port) (*bpfPorts, []ebpf.MapKV, error) {
	table := new(bpfPorts)
	var destinations []ebpf.MapKV
	taken := map[bpfDestination]bool{}
	for index, port := range ports {
		rule := &table.ByNumber[port.Number]
		if len(port.Destinations) == 0 {
			if bpfCount(rule.Count) != bpfCountCOUNT_UNGUARDED {
				return nil, nil, fmt.Errorf("port %d is guarded twice: a port has one counter", port.Number)
			}
			rule.Count, rule.Index = uint8(port.Count), uint8(index)
		}
		for _, prefix := range port.Destinations {
			const portAndFamily = 32
			key := bpfDestination{Bits: uint32(portAndFamily + prefix.Bits()), Port: port.Number, Ipv6: uint16(flag(prefix.Addr().Is6()))}
			copy(key.Address[:], prefix.Addr().AsSlice())
			if taken[key] {
				return nil, nil, fmt.Errorf("port %d of %s is guarded twice: a port has one counter", port.Number, prefix)
			}
			taken[key], rule.ByDestination = true, true
			destinations = append(destinations, ebpf.MapKV{Key: key, Value: bpfPort{Count: uint8(port.Count), Index: uint8(index)}})
		}
	}
	return table, destinations, nil
}

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
