package address_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"weir/userspace/address"
)

var addr = netip.MustParseAddr

func TestWhichAddressesCountAsOne(t *testing.T) {
	for text, want := range map[string]string{
		"203.0.113.7":          "203.0.113.7",
		"::ffff:203.0.113.7":   "203.0.113.7",
		"0.0.0.0":              "0.0.0.0",
		"2001:db8:1:2::1":      "2001:db8:1:2::/64",
		"2001:DB8:1:2:ffff::9": "2001:db8:1:2::/64",
		"2001:db8:1:3::1":      "2001:db8:1:3::/64",
		"fe80::1%eth0":         "fe80::/64",
		"cb00:7107::":          "cb00:7107::/64", // begins with the bytes of 203.0.113.7
		"::":                   "::/64",
	} {
		if got := address.KeyOf(addr(text)).String(); got != want {
			t.Errorf("%s counts as %s, want %s", text, got, want)
		}
	}
	if key := address.KeyOf(netip.Addr{}); key != (address.Key{}) || key.String() != "" {
		t.Errorf("no address has the key %v", key)
	}
}

func TestParsePrefix(t *testing.T) {
	for text, want := range map[string]string{
		" 192.0.2.7\r\n": "192.0.2.7/32", "192.0.2.0/28": "192.0.2.0/28", "0.0.0.0/0": "0.0.0.0/0", "2001:db8::1": "2001:db8::1/128",
		"::ffff:192.0.2.7": "192.0.2.7/32", "::ffff:192.0.2.0/120": "192.0.2.0/24", "fe80::1%eth0": "fe80::1/128",
	} {
		if got, err := address.ParsePrefix(text); err != nil || got.String() != want {
			t.Errorf("ParsePrefix(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "neither", "example.com": "neither", "192.0.2.0/33": "neither", "192.0.2.010": "neither", "192.0.2.7:80": "neither",
		"192.0.2.7/24": "write 192.0.2.0/24", "::ffff:0:0/90": "bits set",
	} {
		if _, err := address.ParsePrefix(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParsePrefix(%q): %v, want an error with %q", text, err, want)
		}
	}
}

func TestParseKeyRefusesARange(t *testing.T) {
	for _, text := range []string{"192.0.2.0/31", "2001:db8::/63", "::ffff:192.0.2.0/120", "nobody"} {
		if key, err := address.ParseKey(text); err == nil {
			t.Errorf("%s was read as %s", text, key)
		}
	}
}

// randomAddr draws from few enough addresses that ranges often hold them.
func randomAddr(random *rand.Rand) netip.Addr {
	few := func() byte { return byte(random.IntN(4) * 85) }
	if random.IntN(2) == 0 {
		return netip.AddrFrom4([4]byte{10, few(), few(), few()})
	}
	return netip.AddrFrom16([16]byte{0: 0x20, 5: few(), 7: few(), 8: few(), 15: few()})
}

func TestAKeyIsItsPrefixAndSurvivesPrinting(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 5000 {
		a, b := randomAddr(random), randomAddr(random)
		key := address.KeyOf(a)
		if want, _ := a.Prefix(min(a.BitLen(), 64)); key.Prefix() != want || (key == address.KeyOf(b)) != want.Contains(b) {
			t.Fatalf("%s has the key %s, and %s has %s", a, key, b, address.KeyOf(b))
		}
		for _, text := range []string{key.String(), a.String()} {
			if parsed, err := address.ParseKey(text); err != nil || parsed != key {
				t.Fatalf("ParseKey(%q) = %s, %v; want %s", text, parsed, err, key)
			}
		}
	}
}

func TestAListAgreesWithALinearSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 500 {
		var prefixes []netip.Prefix
		for range random.IntN(6) {
			a := randomAddr(random)
			prefix, _ := a.Prefix(random.IntN(a.BitLen() + 1))
			prefixes = append(prefixes, prefix)
		}
		list := address.NewList(prefixes...)
		if !slices.Equal(list.Prefixes(), prefixes) || list.Contains(netip.Addr{}) {
			t.Fatalf("%v: the list holds %v, or the zero address", prefixes, list.Prefixes())
		}
		for range 20 {
			a := randomAddr(random)
			want := slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) })
			if respelled := netip.AddrFrom16(a.As16()).WithZone("eth0"); list.Contains(a) != want || list.Contains(respelled) != want {
				t.Fatalf("%v holds %s: want %t", prefixes, a, want)
			}
		}
	}
}
