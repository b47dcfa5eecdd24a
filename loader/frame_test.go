package loader

import (
	"bytes"
	"encoding/binary"
	"maps"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

const (
	xdpDrop = 1
	xdpPass = 2

	ipAt = 14 // in an untagged frame
)

// segment describes a TCP segment. Unless it is a SYN, it has ACK set.
type segment struct {
	from, to netip.AddrPort
	syn      bool
	seq, ack uint32
	data     string
}

func (f family) syn(source netip.Addr, port uint16) segment {
	return segment{from: netip.AddrPortFrom(source, 40000), to: f.at(port), syn: true}
}

func (f family) ack(source netip.Addr, port uint16) segment {
	return segment{from: netip.AddrPortFrom(source, 40000), to: f.at(port)}
}

func (s segment) with(data string) segment {
	s.data = data
	return s
}

func (s segment) tcp() *layers.TCP {
	return &layers.TCP{
		SrcPort: layers.TCPPort(s.from.Port()), DstPort: layers.TCPPort(s.to.Port()),
		SYN: s.syn, ACK: !s.syn, Seq: s.seq, Ack: s.ack, Window: 1024,
	}
}

func (s segment) frame() []byte { return s.frameOf(s.tcp()) }

func (s segment) frameOf(tcp *layers.TCP) []byte {
	ethernet := &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	}
	if source, target := s.from.Addr().AsSlice(), s.to.Addr().AsSlice(); s.from.Addr().Is4() {
		ethernet.EthernetType = layers.EthernetTypeIPv4
		ip = &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: source, DstIP: target}
	} else {
		ethernet.EthernetType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolTCP, SrcIP: source, DstIP: target}
	}
	must(0, tcp.SetNetworkLayerForChecksum(ip))
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	must(0, gopacket.SerializeLayers(buffer, options, ethernet, ip, tcp, gopacket.Payload(s.data)))
	return buffer.Bytes()
}

func patched(frame []byte, at int, values ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[at:], values)
	return frame
}

func lengthened(frame []byte, lengthAt, by int) []byte {
	return patched(frame, lengthAt, binary.BigEndian.AppendUint16(nil, binary.BigEndian.Uint16(frame[lengthAt:])+uint16(by))...)
}

// tagged puts VLAN tags into a frame, the outermost first.
func tagged(frame []byte, protocols ...layers.EthernetType) []byte {
	var tags []byte
	for _, protocol := range protocols {
		tags = append(binary.BigEndian.AppendUint16(tags, uint16(protocol)), 0, 7)
	}
	return slices.Concat(frame[:12], tags, frame[12:])
}

// withOptions gives an untagged IPv4 frame that many words of options.
func withOptions(frame []byte, words int) []byte {
	frame = lengthened(patched(frame, ipAt, 0x45+byte(words)), ipAt+2, 4*words)
	return slices.Insert(frame, ipAt+20, bytes.Repeat([]byte{1}, 4*words)...)
}

// extension is an IPv6 extension header, whose first byte extended fills in.
type extension struct {
	protocol layers.IPProtocol
	bytes    []byte
}

func optionsHeader(protocol layers.IPProtocol, size int) extension {
	return extension{protocol, patched(make([]byte, size), 1, byte(size/8-1))}
}

func fragmentHeader(offset uint16) extension {
	// The reserved byte is set, since it stands where other headers have their length.
	return extension{layers.IPProtocolIPv6Fragment, []byte{0, 0xff, byte(offset >> 8), byte(offset) | 1, 0, 0, 0, 1}}
}

// extended puts extension headers into an untagged IPv6 frame.
func extended(frame []byte, headers ...extension) []byte {
	for _, header := range slices.Backward(headers) {
		inserted := patched(header.bytes, 0, frame[ipAt+6])
		frame = lengthened(patched(frame, ipAt+6, byte(header.protocol)), ipAt+4, len(inserted))
		frame = slices.Insert(frame, ipAt+40, inserted...)
	}
	return frame
}

// probeProgram loads a program of bpf/testing, with its variables set and with next to hand frames to.
func probeProgram(t testing.TB, name string, next *ebpf.Program, variables map[string]any) *ebpf.Program {
	spec := must(loadProbe())
	spec.Programs = map[string]*ebpf.ProgramSpec{name: spec.Programs[name]}
	maps.DeleteFunc(spec.Maps, func(name string, _ *ebpf.MapSpec) bool { return slices.Contains(pinnedMaps, name) })
	for variable, value := range variables {
		check(t, spec.Variables[variable].Set(value))
	}
	probe := must(ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Cache: kernelTypes}))
	t.Cleanup(probe.Close)
	if next != nil {
		check(t, probe.Maps[probeMapNextProgram].Put(uint32(0), next))
	}
	return probe.Programs[name]
}

// run hands the program a frame in the edge host, whose sockets it then sees.
func (r *rig) run(program *ebpf.Program, frame []byte) (action uint32, out []byte) {
	options := ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame))}
	check(r.t, r.pair.Edge.Do(func() (err error) {
		action, err = program.Run(&options)
		return err
	}))
	return action, options.DataOut
}

// judge returns the verdict on a frame and the frame as it leaves, having checked that one counter moved, that the
// action is that counter's, and that nothing but a reset changes the frame.
func (r *rig) judge(frame []byte) (verdict Verdict, out []byte) {
	r.t.Helper()
	var action uint32
	moved := r.during(func() { action, out = r.run(r.program.WeirGuard, frame) })
	if r.attachments != nil {
		delete(moved, unguarded) // neighbour discovery
	}
	for verdict = range moved {
	}
	if len(moved) != 1 || moved[verdict] != 1 {
		r.t.Fatalf("one frame moved these counters: %v", moved)
	}
	if action != map[bool]uint32{true: xdpDrop, false: xdpPass}[verdict.Action == Drop] {
		r.t.Errorf("the program returned %d but counted %v", action, verdict)
	}
	if changed := !bytes.Equal(frame, out); changed != (verdict.Action == Reset) {
		r.t.Errorf("%v, and the frame went from\n%x to\n%x", verdict, frame, out)
	}
	return verdict, out
}

func (r *rig) expect(what string, frame []byte, want Verdict) {
	r.t.Helper()
	if got, _ := r.judge(frame); got != want {
		r.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
