package mock

import (
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"weir/userspace/clock"
	"weir/userspace/identity"
	"weir/userspace/policy"
	"weir/userspace/sigv4"
	"weir/userspace/store"
)

// Anonymous is the client of a bearer token that the mock did not issue.
const Anonymous = "anonymous"

const keptTokens = 100_000

type grant struct {
	client  string
	expires clock.Micros
}

// anyone is an identity.Source that believes every credential, except a token of its own that has expired.
type anyone struct {
	config *policy.Identity
	grants *lru.Cache[store.TokenHash, grant]
}

func newAnyone(config *policy.Identity) *anyone {
	grants, _ := lru.New[store.TokenHash, grant](keptTokens) // fails only for a size below 1
	return &anyone{config: config, grants: grants}
}

func (*anyone) NeedsBody(identity.Header) bool { return false }

func (a *anyone) Identify(now clock.Instant, r *identity.Request) (who identity.Identity, err error) {
	lines := r.Header.Values("Authorization")
	switch {
	case len(lines) > 1:
		return who, identity.ErrTwo
	case len(lines) == 1 && strings.HasPrefix(lines[0], "AWS4-"):
		signer, err := sigv4.Claimed(lines[0])
		if err != nil {
			return who, err
		}
		who.Client, who.Region = signer.AccessKey, signer.Region
		return who, identity.Tidy(a.config, &who.Principal)
	case len(lines) == 0 || identity.Bearer(lines[0]) == "":
		return who, identity.ErrNone
	}
	switch issued, known := a.grants.Get(identity.Hash(identity.Bearer(lines[0]))); {
	case !known:
		who.Client = Anonymous
	case now.Steady < issued.expires:
		who.Client = issued.client
	default:
		err = identity.ErrUnknownToken
	}
	return who, err
}

// tokenKeeper keeps tokens out of the store, so that a client's cached token outlives a reset.
type tokenKeeper struct {
	*store.Local
	anyone *anyone
}

func (k tokenKeeper) Learn(now clock.Instant, token store.TokenHash, client string, lifetime time.Duration, _ int) error {
	k.anyone.grants.Add(token, grant{strings.Clone(client), now.Steady + clock.Span(lifetime)})
	return nil
}
