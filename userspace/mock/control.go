package mock

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// ControlPrefix begins the paths of the control calls.
const ControlPrefix = "/_mock/"

const maxControlBody = 4096

type failure struct {
	Error string `json:"error"`
}

func (m *Mock) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET "+ControlPrefix+"state", control(m, func(*struct{}, netip.Addr) error { return nil }))
	mux.Handle("POST "+ControlPrefix+"reset", control(m, m.reset))
	mux.Handle("POST "+ControlPrefix+"clock", control(m, m.setClock))
	mux.Handle("POST "+ControlPrefix+"usage", control(m, m.setUsage))
	mux.Handle("POST "+ControlPrefix+"penalty", control(m, m.penalise))
	mux.HandleFunc(ControlPrefix, func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusNotFound, failure{"the calls under " + ControlPrefix + " are GET state, and POST reset, clock, usage and penalty"})
	})
	return mux
}

// control makes a handler of a call, which must change nothing if it fails. Every call answers with the state.
func control[Input any](m *Mock, call func(input *Input, caller netip.Addr) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if isFromPage(r) {
			writeJSON(w, http.StatusForbidden, failure{"a web page may not control the mock: call it from a program, by IP address or a name with no dot"})
			return
		}
		var input Input
		err := readJSON(http.MaxBytesReader(w, r.Body, maxControlBody), &input)
		var after *state
		if err == nil {
			m.mu.Lock()
			if err = call(&input, peerOf(r)); err == nil {
				after, err = m.report()
			}
			m.mu.Unlock()
		}
		if err != nil {
			writeJSON(w, http.StatusBadRequest, failure{err.Error()})
			return
		}
		writeJSON(w, http.StatusOK, after)
	}
}

// isFromPage relies on what no page can prevent: its browser puts Origin on every POST. A GET has none if the page's
// own domain has been made to resolve to this machine, but then Host names that domain.
func isFromPage(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); r.Header["Origin"] != nil || site != "" && site != "none" {
		return true
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	_, notAddress := netip.ParseAddr(host)
	return r.Method != http.MethodPost && notAddress != nil && strings.Contains(host, ".")
}

// readJSON takes an empty body for an empty object.
func readJSON(body io.Reader, into any) error {
	text, err := io.ReadAll(body)
	if err != nil {
		return fmt.Errorf("the body is cut short or larger than %d bytes", maxControlBody)
	}
	decoder := json.NewDecoder(strings.NewReader(strings.TrimPrefix(string(text), "\ufeff")))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mistyped.Field != "" {
		return fmt.Errorf("%s cannot be this %s", strings.ToLower(mistyped.Field), mistyped.Value)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("the body must be a JSON object of this call's members: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("the body must be one JSON object, with nothing after it")
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, reply any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(reply) // fails only when the client has gone
}
