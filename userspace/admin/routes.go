package admin

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"weir/userspace/audit"
	"weir/userspace/history"
	"weir/userspace/policy"
)

const (
	maxRequest = 1 << 20
	// errorTrailer says why a list ends before its closing bracket.
	errorTrailer = "Weir-Error"
)

// call is one request from a caller who may make it.
type call struct {
	*http.Request
	actor string
	query url.Values
	reply http.ResponseWriter
}

type endpoint struct {
	pattern string
	needs   access
	query   string // the parameters that it takes
	serve   func(*call) error
}

func (s *Service) endpoints() []endpoint {
	const selection = "org project client limit find "
	return []endpoint{
		{"GET /v1/status", dashboardAccess, "", func(c *call) error { return c.send(s.status(), nil) }},
		{"GET /v1/overview", dashboardAccess, "span", s.serveOverview},
		{"GET /v1/usage", dashboardAccess, selection + "top", s.serveUsage},
		{"GET /v1/history", fullAccess, selection + "days", s.serveHistory},
		{"GET /v1/penalties", dashboardAccess, "find top", s.servePenalties},
		{"POST /v1/pardons", dashboardAccess, "", withBody(s.pardon)},
		{"GET /v1/blocks", fullAccess, "", func(c *call) error { return c.send(s.blocks()) }},
		{"POST /v1/blocks", fullAccess, "", withBody(s.block)},
		{"POST /v1/blocks/remove", fullAccess, "", withBody(s.unblock)},
		{"GET /v1/overrides", fullAccess, "", func(c *call) error { return c.send(s.overrides()) }},
		{"POST /v1/overrides", fullAccess, "", withBody(s.override)},
		{"POST /v1/overrides/remove", fullAccess, "", withBody(s.removeOverride)},
		{"POST /v1/explain", fullAccess, "", withBody(s.explain)},
		{"GET /v1/audit", fullAccess, "", func(c *call) error { return sendList[audit.Entry](c, s.Audit.Entries) }},
		{"GET /v1/dashboard", fullAccess, "", func(c *call) error { return c.send(s.link()) }},
	}
}

func (s *Service) routes(who identify) http.Handler {
	mux := http.NewServeMux()
	for _, e := range s.endpoints() {
		mux.HandleFunc(e.pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Content-Type-Options", "nosniff")
			if err := e.handle(who, w, r); err != nil {
				refused := refusal{status: http.StatusServiceUnavailable}
				if errors.As(err, &refused) && refused.status == http.StatusUnauthorized {
					w.Header().Set("Www-Authenticate", "Bearer")
				}
				w.WriteHeader(refused.status)
				_ = json.NewEncoder(w).Encode(failure{err.Error()}) // the caller has gone
			}
		})
	}
	return mux
}

type failure struct {
	Error string `json:"error"`
}

func (e *endpoint) handle(who identify, w http.ResponseWriter, r *http.Request) error {
	actor, may, err := who(r)
	if err != nil {
		return err
	}
	if may < e.needs {
		return refusal{http.StatusForbidden, errors.New("a dashboard's session cannot do this: send the admin token")}
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return invalid("the query: %w", err)
	}
	// A misspelt filter must not pass for no filter.
	for name := range query {
		if known := strings.Fields(e.query); !slices.Contains(known, name) {
			return invalid("unknown parameter %q%s", name, policy.Suggest(name, known))
		}
	}
	return e.serve(&call{Request: r, actor: actor, query: query, reply: w})
}

func (c *call) send(result any, err error) error {
	if err == nil {
		_ = json.NewEncoder(c.reply).Encode(result) // the caller has gone
	}
	return err
}

func withBody[Asked, Result any](act func(actor string, asked Asked) (Result, error)) func(*call) error {
	return func(c *call) error {
		var asked Asked
		decoder := json.NewDecoder(http.MaxBytesReader(c.reply, c.Body, maxRequest))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&asked); err != nil {
			return invalid("the request's JSON body: %w", err)
		}
		if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
			return invalid("the request's body must be one JSON object")
		}
		return c.send(act(c.actor, asked))
	}
}

// sendList streams an array. One that fails midway is left unclosed, so that no reader takes it for whole.
func sendList[T any](c *call, list func(yield func(T) bool) error) error {
	out, separator := bufio.NewWriterSize(c.reply, 64<<10), byte('[')
	encoder := json.NewEncoder(out)
	c.reply.Header().Set("Trailer", errorTrailer)
	err := list(func(item T) bool {
		_ = out.WriteByte(separator) // the writer keeps its first error for the encoder
		separator = ','
		return encoder.Encode(item) == nil
	})
	switch isEmpty := separator == '['; {
	case err != nil && isEmpty:
		return err
	case isEmpty:
		_, _ = out.WriteString("[]\n")
	case err == nil:
		_, _ = out.WriteString("]\n")
	}
	if out.Flush() == nil && err != nil {
		c.reply.Header().Set(errorTrailer, err.Error())
	}
	return nil
}

func sendSlice[T any](c *call, items []T, err error) error {
	if err != nil {
		return err
	}
	return sendList(c, func(yield func(T) bool) error {
		slices.Values(items)(yield)
		return nil
	})
}

// count reads a parameter that is 0 if absent.
func (c *call) count(name string) (int, error) {
	number, err := strconv.ParseUint(cmp.Or(c.query.Get(name), "0"), 10, 30)
	if err != nil {
		return 0, invalid("%s must be a whole number from 0 to a billion", name)
	}
	return int(number), nil
}

func (c *call) selection() Selection {
	get := c.query.Get
	return Selection{Tenant{get("org"), get("project"), get("client")}, get("limit"), get("find")}
}

// Query is the selection as parameters.
func (s *Selection) Query() url.Values {
	return url.Values{"org": {s.Org}, "project": {s.Project}, "client": {s.Client}, "limit": {s.Limit}, "find": {s.Find}}
}

func (s *Service) serveOverview(c *call) error {
	var span policy.Duration
	if err := span.UnmarshalText([]byte(cmp.Or(c.query.Get("span"), "5m"))); err != nil {
		return invalid("span: %w", err)
	}
	return c.send(s.overview(span.Micros()), nil)
}

func (s *Service) serveUsage(c *call) error {
	top, err := c.count("top")
	if err != nil {
		return err
	}
	rows, err := s.usage(c.Context(), c.selection(), top)
	return sendSlice(c, rows, err)
}

func (s *Service) serveHistory(c *call) error {
	days, err := c.count("days")
	if err != nil {
		return err
	}
	return sendList(c, func(yield func(history.Row) bool) error { return s.history(c.Context(), c.selection(), days, yield) })
}

func (s *Service) servePenalties(c *call) error {
	top, err := c.count("top")
	if err != nil {
		return err
	}
	rows, err := s.penalties(c.query.Get("find"), top)
	return sendSlice(c, rows, err)
}
