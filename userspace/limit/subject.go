package limit

import (
	"encoding/binary"
	"strings"

	"weir/userspace/address"
)

// ClientPrefix starts the name of an organization or project that stands for one unlisted client.
const ClientPrefix = "client:"

// MaxNameLength bounds, in bytes, every name that is part of a key.
const MaxNameLength = 255

// Name is an organization's or a project's name. ClientPrefix is kept as a flag, so that naming a tenant after its
// client allocates nothing.
type Name struct {
	Text     string
	OfClient bool
}

// ParseName undoes String.
func ParseName(text string) Name {
	rest, ofClient := strings.CutPrefix(text, ClientPrefix)
	return Name{Text: rest, OfClient: ofClient}
}

func (n Name) String() string {
	if n.OfClient {
		return ClientPrefix + n.Text
	}
	return n.Text
}

// AppendTo appends String.
func (n Name) AppendTo(buf []byte) []byte {
	if n.OfClient {
		buf = append(buf, ClientPrefix...)
	}
	return append(buf, n.Text...)
}

// By is the set of a subject's parts that key a limit. ByProject always comes with ByOrg.
type By uint8

// The parts. Their numbers are stored in state files.
const (
	ByOrg By = 1 << iota
	ByProject
	ByCapability
	ByRegion
	ByAddress
)

// Subject is everything about a request that a limit can be keyed by.
type Subject struct {
	Org, Project Name
	Capability   string
	Region       string
	Address      address.Key
}

// Key names one counter. Parts of the subject outside By are zero.
type Key struct {
	Limit string
	By    By
	Subject
}

// Marks before a name in an encoded key.
const (
	plainName byte = iota
	clientName
	sameAsOrg
)

// AppendOwner appends the part of a key that all of an organization's counters share.
func (s *Subject) AppendOwner(buf []byte) []byte { return appendName(buf, s.Org) }

// AppendCounter appends the rest of a key. Every part has its length in front, so no name can pose as two.
func (s *Subject) AppendCounter(buf []byte, limit string, by By) []byte {
	buf = appendLabel(append(buf, byte(by)), limit)
	if by&ByProject != 0 {
		if s.Project == s.Org {
			buf = append(buf, sameAsOrg)
		} else {
			buf = appendName(buf, s.Project)
		}
	}
	if by&ByCapability != 0 {
		buf = appendLabel(buf, s.Capability)
	}
	if by&ByRegion != 0 {
		buf = appendText(buf, s.Region)
	}
	if by&ByAddress != 0 {
		buf = append(buf, s.Address[:]...)
	}
	return buf
}

// DecodeKey undoes AppendOwner and AppendCounter, but for the letter case of the limit and the capability. owner is
// not read for a limit that is not keyed by organization.
func DecodeKey(owner, counter string) Key {
	key := Key{By: By(counter[0])}
	key.Limit, counter = cutText(counter[1:])
	if key.By&ByOrg != 0 {
		key.Org, _ = cutName(owner)
	}
	if key.By&ByProject != 0 {
		if counter[0] == sameAsOrg {
			key.Project, counter = key.Org, counter[1:]
		} else {
			key.Project, counter = cutName(counter)
		}
	}
	if key.By&ByCapability != 0 {
		key.Capability, counter = cutText(counter)
	}
	if key.By&ByRegion != 0 {
		key.Region, counter = cutText(counter)
	}
	copy(key.Address[:], counter)
	return key
}

func appendName(buf []byte, name Name) []byte {
	mark := plainName
	if name.OfClient {
		mark = clientName
	}
	return appendText(append(buf, mark), name.Text)
}

func appendText(buf []byte, text string) []byte { return append(append(buf, byte(len(text))), text...) }

// appendLabel folds a name that the policy reads in any letter case, so that respelling it forgets no usage.
func appendLabel(buf []byte, label string) []byte {
	if buf = appendText(buf, label); mayHaveCapital(label) {
		for i := range len(label) {
			if label[i]-'A' <= 'Z'-'A' {
				buf[len(buf)-len(label)+i] += 'a' - 'A'
			}
		}
	}
	return buf
}

// mayHaveCapital looks at eight bytes at once. Of a label's characters, only capitals and _ lack this bit.
func mayHaveCapital(label string) bool {
	const lowerCase = 0x2020202020202020
	all := uint64(lowerCase)
	for ; len(label) >= 8; label = label[8:] {
		all &= binary.LittleEndian.Uint64([]byte(label[:8]))
	}
	for i := range len(label) {
		all &= uint64(label[i]) | lowerCase&^0xff
	}
	return all != lowerCase
}

func cutName(encoded string) (Name, string) {
	text, rest := cutText(encoded[1:])
	return Name{Text: text, OfClient: encoded[0] == clientName}, rest
}

func cutText(encoded string) (text, rest string) {
	end := 1 + int(encoded[0])
	return encoded[1:end], encoded[end:]
}
