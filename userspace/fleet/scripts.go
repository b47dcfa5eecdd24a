package fleet

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"strconv"

	"weir/userspace/clock"
)

//go:embed lua
var sources embed.FS

var (
	settleScript   = newScript("counter", "settle")
	mergeScript    = newScript("counter", "merge")
	boxScript      = newScript("box")
	tokenScript    = newScript("token")
	identifyScript = newScript("identify")
)

type script struct{ source, digest string }

func newScript(files ...string) *script {
	var source []byte
	for _, name := range append([]string{"clock"}, files...) {
		text, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, text...)
	}
	digest := sha1.Sum(source)
	return &script{source: string(source), digest: hex.EncodeToString(digest[:])}
}

// call is one run of a script.
type call struct {
	script *script
	keys   []string
	args   []string
}

func (s *script) with(keys []string, args ...string) call { return call{s, keys, args} }

func digits[T ~int | ~int64](number T) string { return strconv.FormatInt(int64(number), 10) }

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// endless is later than any deadline.
const endless clock.Micros = 1 << 62
