package policy

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"weir/userspace/clock"
	"weir/userspace/limit"
)

const clean = `version: 1
dialect: fedex
identity:
  oauth: {}
token_service:
  routes: [POST /oauth/token]
  thresholds:
    burst: {max: 14, per: 5s}
capabilities:
  track: [/track/*]
limits:
  daily:
    by: [org]
    quota: {max: 500000, per: day}
  calls:
    by: [project]
    only: [track]
    bucket: {max: 100, refill: 20/s}
plans:
  gold: {daily: {max: unlimited}, calls: {max: 200, refill: 40/s}}
  free: {daily: {max: 10}}
default_plan: free
organizations:
  acme:
    plan: gold
    overrides: {calls: {max: 300}}
    projects:
      web: {clients: [Acme-Web]}
      batch: {clients: [acme-batch], overrides: {calls: {refill: 1/s}}}
addresses:
  block: [192.0.2.0/24]
`

func parse(t *testing.T, text string) *Policy {
	t.Helper()
	rules, err := Parse("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func edit(t *testing.T, from, to string) string {
	t.Helper()
	if !strings.Contains(clean, from) {
		t.Fatalf("the sample has no %q", from)
	}
	return strings.ReplaceAll(clean, from, to)
}

func TestOrdinarySpellingsReadLikeTheCleanOne(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	want := parse(t, clean)
	for name, text := range map[string]string{
		"CRLF":                 edit(t, "\n", "\r\n"),
		"CR":                   edit(t, "\n", "\r"),
		"BOM":                  "\ufeff" + clean,
		"BOM before a comment": "\ufeff# mine\r\n" + clean,
		"UTF-16":               utf16,
		"blank lines":          "\n\n" + edit(t, "\n", "\n  \n"),
		"trailing spaces":      edit(t, "\n", " \t\n"),
		"no last newline":      strings.TrimSpace(clean),
		"document marks":       "---\n" + clean + "...\n---\n",
		"keys in capitals":     edit(t, "token_service", "Token-Service"),
		"words in capitals":    edit(t, "per: day", "per: DAY"),
		"a method in lower":    edit(t, "POST", "post"),
		"quoted numbers":       edit(t, "500000", `"500000"`),
		"grouped digits":       edit(t, "500000", "500_000"),
		"a leading zero":       edit(t, "max: 14", "max: 014"),
		"a list of one":        edit(t, "[org]", "org"),
		"a spaced duration":    edit(t, "5s", "5 S"),
		"a rate per minute":    edit(t, "20/s", "1200/min"),
		"an empty section":     edit(t, "oauth: {}", "oauth:"),
		"a mapped range":       edit(t, "192.0.2.0/24", "'::ffff:192.0.2.0/120'"),
		"a merge":              edit(t, "{max: 14, per: 5s}", "{<<: {max: 1, per: 5s}, max: 14}"),
	} {
		if got, err := Parse("policy.yaml", []byte(text)); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if !reflect.DeepEqual(got.File, want.File) {
			t.Errorf("%s reads differently:\n got %+v\nwant %+v", name, got.File, want.File)
		}
	}
}

func TestAFaultGivesItsLineAndTheLikelyFix(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"limits:", "limts:", `line 11: unknown key "limts" in the policy: did you mean "limits"?`},
		{"version: 1\n", "", `needs the key "version"`},
		{"version: 1", "version: 2", "line 1: version: 2 is too large"},
		{"fedex", "fedx", `line 2: dialect: unknown value "fedx": did you mean "fedex"?`},
		{"dialect: fedex", "dialect:", "line 2: dialect has no value"},
		{"dialect: fedex", "dialect: fedex\nDialect: aws", `line 3: "Dialect" is in the policy twice, first on line 2`},
		{"per: 5s", "per: 5", `line 8: per: "5" is not a duration`},
		{"per: 5s", "per: -5s", "line 8: per: \"-5s\" is out of range"},
		{"max: 14", "max: 0", "line 8: max: 0 is too small"},
		{"500000", "500,000", "line 14: unknown key \"000\" in quota: write numbers without commas"},
		{"500000", "5e5", `line 14: max: "5e5" is not a max`},
		{"500000", "-1", `line 14: max: "-1" is not a max`},
		{"only: [track]", "only: [trak]", `line 17: no capability is named "trak": did you mean "track"?`},
		{"only: [track]", "only: []", "line 17: only lists nothing"},
		{"20/s", "20", `line 18: refill: "20" is not a rate`},
		{"20/s", "0/s", "never refills"},
		{"    quota: {max: 500000, per: day}\n", "", `line 12: limit "daily": give exactly one of quota, window and bucket`},
		{"  calls:\n", "  \"ca\\r\\nlls\":\n", "line 15: limit \"ca\\r\\nlls\": a name has at most"},
		{"plan: gold", "plan: glod", `line 25: no plan is named "glod": did you mean "gold"?`},
		{"default_plan: free", "default_plan: enterprise", `line 22: no plan is named "enterprise": choose from gold, free`},
		{"{calls: {refill: 1/s}}", "{daily: {max: 1}}", `line 29: "daily" is not keyed by project`},
		{"{daily: {max: 10}}", "{daily: {refill: 1/s}}", `line 21: "daily" is not a bucket`},
		{"acme-batch", "ACME-WEB", `line 29: client "ACME-WEB" is already in project "web" of "acme"`},
		{"  acme:", "  client:acme:", "line 24: organization \"client:acme\": names that begin with"},
		{"192.0.2.0/24", "192.0.2.0/33", "line 31: block: "},
		{"/track/*]", "/track/{id}]", "quote a route that has a {name}"},
		{"  track: [/track/*]", "  track: [/track/*]\n  more: [/TRACK/*]", `line 11: this already belongs to capability "track"`},
		{"  oauth", "\toauth", "indent with spaces"},
		{"dialect: ", "dialect:\u00a0", "no-break spaces"},
		{clean, "```yaml\n" + clean + "```\n", "remove the ``` lines"},
		{"acme:", "acm\xe9:", "save the file as UTF-8"},
		{"  routes: [POST /oauth/token]\n", "", "add token_service.routes"},
		{"addresses:", "---\naddresses:", "line 30: a second YAML document"},
		{"addresses:", "run: {upstream: 'http://api/v1'}\naddresses:", "line 30: upstream: \"http://api/v1\" has a path"},
		{clean, "# nothing yet\n", "the policy is empty"},
	} {
		_, err := Parse("policy.yaml", []byte(edit(t, c.from, c.to)))
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), "policy.yaml: ") {
			t.Errorf("%q as %q: got %v, want %s", c.from, c.to, err, c.want)
		}
	}
}

func TestASecretInPlaceOfItsHashIsNotRepeated(t *testing.T) {
	for _, text := range []string{
		"version: 1\nidentity: {api_key: {keys: {acme: hunter2}}}",
		"version: 1\nrun: {upstream: 'http://user:hunter2@api'}",
	} {
		if _, err := Parse("policy.yaml", []byte(text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestAPolicyPastItsBoundsIsRefused(t *testing.T) {
	chain := func(links int) string {
		text := "version: 1\nplans:\n  p0: &p0 {}\n"
		for i := 1; i <= links; i++ {
			text += fmt.Sprintf("  p%d: &p%d {<<: *p%d}\n", i, i, i-1)
		}
		return text
	}
	parse(t, chain(MaxAliasDepth))
	bomb := "version: 1\nplans:\n  p0: &p0 {}\n"
	for i := 1; i <= 6; i++ {
		bomb += fmt.Sprintf("  p%d: &p%d {<<: [%s]}\n", i, i, strings.Repeat(fmt.Sprintf("*p%d,", i-1), 100))
	}
	for want, text := range map[string]string{
		"at most 16 MiB":            clean + strings.Repeat("#", MaxSize),
		"aliases nest more than 8":  chain(MaxAliasDepth + 1),
		"more than 8 deep at *loop": "version: 1\nplans: &loop {<<: *loop}",
		"more than 4000000 values":  bomb,
		"exceeded max depth":        "version: 1\npublic: " + strings.Repeat("[", 100_000),
	} {
		if _, err := Parse("policy.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestFiguresComeFromThePlanThenTheOrganizationThenTheProject(t *testing.T) {
	rules := parse(t, clean)
	for _, c := range []struct {
		who                  Principal
		org                  string
		daily, calls, refill int64
	}{
		{Principal{Client: "stranger"}, "client:stranger", 10, 100, 20},
		{Principal{Client: "stranger", Plan: "GOLD"}, "client:stranger", limit.Unlimited, 200, 40},
		{Principal{Client: "stranger", Plan: "unheard-of"}, "client:stranger", 10, 100, 20},
		{Principal{Client: "acme"}, "client:acme", 10, 100, 20},
		{Principal{Client: "acme-web"}, "acme", limit.Unlimited, 300, 40},
		{Principal{Client: "acme-web", Org: "other", Plan: "free"}, "acme", limit.Unlimited, 300, 40},
		{Principal{Client: "acme-batch"}, "acme", limit.Unlimited, 300, 1},
		{Principal{Client: "new", Org: "acme", Project: "batch"}, "acme", limit.Unlimited, 300, 1},
	} {
		var tenant Tenant
		rules.Resolve(&c.who, &tenant)
		var daily, calls limit.Terms
		tenant.Terms(&rules.Compiled[0], &daily)
		tenant.Terms(&rules.Compiled[1], &calls)
		if tenant.Org.String() != c.org || daily.Max != c.daily || calls.Max != c.calls || calls.Refill != limit.NewRate(c.refill, clock.Second) {
			t.Errorf("%+v is %s with %+v and %+v", c.who, tenant.Org, daily, calls)
		}
	}
}

func TestARelativePathStartsAtThePolicy(t *testing.T) {
	rules, err := Parse("/etc/weir/policy.yaml", []byte("version: 1\nrun: {tls_cert: tls/cert.pem, tls_key: /key.pem}"))
	if err != nil || rules.Run.TLSCert != "/etc/weir/tls/cert.pem" || rules.Run.TLSKey != "/key.pem" {
		t.Errorf("got %+v, %v", rules, err)
	}
}

func TestARateIsWrittenAsItIsRead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		text := fmt.Sprintf("%d.%d/%d%s", random.IntN(1000), 1+random.IntN(99), 1+random.IntN(90), []string{"ms", "s", "m"}[random.IntN(3)])
		var first, second Rate
		if err := first.UnmarshalText([]byte(text)); err != nil {
			t.Fatal(err)
		}
		if err := second.UnmarshalText([]byte(first.String())); err != nil || first != second {
			t.Fatalf("%s is written %s, which reads as %s, %v", text, first, second, err)
		}
	}
}

func TestEveryShippedPolicyLoadsWithoutAWarning(t *testing.T) {
	paths, _ := filepath.Glob("../../configs/*.yaml")
	if len(paths) == 0 {
		t.Fatal("no presets were found")
	}
	for _, path := range paths {
		if rules, err := Load(path); err != nil {
			t.Error(err)
		} else if warnings := rules.Warnings(); warnings != nil {
			t.Errorf("%s: %q", path, warnings)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(clean)
	f.Add("version: 1\nplans: &a {b: {<<: *a}}\nupstreams: [{url: 'unix:/x', hosts: [a]}]")
	f.Fuzz(func(t *testing.T, text string) {
		if rules, err := Parse("policy.yaml", []byte(text)); err == nil && rules.Classify("GET", "/", "").Capability == nil {
			t.Error("a request has no class")
		} else if err != nil && !strings.HasPrefix(err.Error(), "policy.yaml: ") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
