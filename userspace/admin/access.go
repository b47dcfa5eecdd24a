package admin

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// sudoHeader carries SUDO_USER to the audit log. It is the caller's own word.
const sudoHeader = "Weir-Sudo-User"

// identify says who is calling, for the audit log, and what they may do.
type identify func(*http.Request) (actor string, may access, err error)

// OverSocket returns the API for the state folder's socket, whose server must have WithPeer.
func (s *Service) OverSocket() http.Handler { return s.routes(identifyPeer) }

// OverNetwork returns the API for the admin address.
func (s *Service) OverNetwork() http.Handler { return s.routes(s.identifyBearer) }

// identifyPeer does not rely on the socket's mode, which is set a moment after it opens.
func identifyPeer(r *http.Request) (string, access, error) {
	peer, _ := r.Context().Value(peerKey{}).(*unix.Ucred)
	if peer == nil || peer.Uid != 0 && int(peer.Uid) != os.Geteuid() {
		return "", noAccess, refusal{http.StatusForbidden, errors.New("permission denied: only root and the agent's user may use its socket")}
	}
	uid := strconv.Itoa(int(peer.Uid))
	actor := "uid " + uid
	if account, err := user.LookupId(uid); err == nil {
		actor = account.Username
	}
	if name := r.Header.Get(sudoHeader); name != "" {
		actor = fmt.Sprintf("%s (sudo by %.32s)", actor, name)
	}
	return actor, fullAccess, nil
}

// identifyBearer reads only the Authorization header, which a browser never adds by itself. A cookie would also go to
// other users' ports on this host, and with other sites' requests; so neither a forged request nor a rebound name has
// a credential.
func (s *Service) identifyBearer(r *http.Request) (string, access, error) {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	may := s.Token.grants(strings.TrimSpace(credential), s.Now().Time())
	if may == noAccess || !strings.EqualFold(scheme, "Bearer") {
		return "", noAccess, refusal{http.StatusUnauthorized, fmt.Errorf(
			"this needs a credential: send the state folder's %s as a bearer token, or open a link from `weir dashboard`", TokenFile)}
	}
	actor := "token"
	if may == dashboardAccess {
		actor = "dashboard"
	}
	if host, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		actor += " from " + host
	}
	return actor, may, nil
}

// Link is an address of the dashboard that signs its reader in.
type Link struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

func (s *Service) link() (Link, error) {
	where, err := netip.ParseAddrPort(s.Process().Listeners["admin"])
	if err != nil {
		return Link{}, notFound("the dashboard needs a TCP admin address: start the agent with --admin 127.0.0.1:9090")
	}
	if where.Addr().IsUnspecified() {
		where = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), where.Port())
	}
	expires := s.Now().Time().Add(sessionLength).Truncate(time.Second)
	// A fragment is sent to no server, so it reaches no log.
	return Link{URL: fmt.Sprintf("http://%s/#session=%s", where, s.Token.session(expires.Unix())), Expires: expires}, nil
}
