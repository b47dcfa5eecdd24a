package gate

import (
	"errors"
	"net/http"

	"weir/userspace/dialect"
	"weir/userspace/engine"
	"weir/userspace/identity"
	"weir/userspace/policy"
	"weir/userspace/store"
)

// TokenCap is the name under which a client's cap of live tokens refuses.
const TokenCap = "live-tokens"

// LearnsToken reports whether the upstream's reply to this request may hold a token to learn.
func (out *Ruling) LearnsToken() bool {
	return out.Decision.Class.Kind == policy.Token && out.Rules.Policy.Identity.OAuth != nil
}

// Check is AdmitUnder for a door that never sees the upstream's reply, and so cannot learn a token.
func (g *Gate) Check(rules *Rules, r *Request, out *Ruling) {
	if g.AdmitUnder(rules, r, out); out.Forward && out.LearnsToken() {
		g.checkWarning.Do(func() {
			g.Log.Warn("a token request was only checked, so its token cannot be learned; send the token route through weir's proxy")
		})
	}
}

// Learn remembers the token in a successful reply of the token service. If it clears out.Forward, the client must get
// out.Reply instead: a token that weir does not know would only earn it 401s.
func (g *Gate) Learn(out *Ruling, request identity.Header, contentType string, body []byte) {
	grant, ok := identity.ParseGrant(contentType, body)
	if !ok || out.client == "" {
		g.grantWarning.Do(func() {
			g.Log.Warn("the token service answered with success, but no token was learned",
				"reply_has_access_token", ok, "request_names_one_client", out.client != "")
		})
		return
	}
	rules := out.Rules
	err := rules.Store.Learn(g.Now(), identity.Hash(grant.Token), out.client, grant.Lifetime, int(rules.Policy.Identity.OAuth.MaxTokens))
	var capped *store.TooManyTokens
	if err != nil && !errors.As(err, &capped) {
		g.warnOfOutage(err)
	}
	switch {
	case err == nil || rules.Policy.Run.Shadow:
	case capped != nil:
		out.Forward = false
		rules.Dialect.Refuse(&out.Reply, &dialect.Refusal{Outcome: engine.Outcome{
			Verdict: engine.Throttle, Limit: TokenCap, Wait: capped.Wait,
			Reason: "This client holds too many live tokens. Reuse each token until it expires.",
		}}, request)
	default:
		out.Fail(request, http.StatusServiceUnavailable, "The token cannot be recorded right now. Try again shortly.")
	}
}
