package fleet

import (
	"strings"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/address"
	"weir/userspace/limit"
)

func TestABadURLIsExplainedWithoutItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"valkey.internal:6379":                             "redis://",
		"user:hunter2@host":                                "redis://",
		"http://:hunter2@host":                             "must begin with",
		"redis://":                                         "cannot be read",
		"redis://user:hunter2@host:port":                   "cannot be read",
		"redis://user:hunter2%zz@host":                     "percent-encode",
		"redis://user:hunter2/x@host":                      "percent-encode",
		"redis://user:123/hunter2@host":                    "percent-encode",
		"redis://user:123?hunter2@host":                    "percent-encode",
		"redis://user:123#hunter2@host":                    "percent-encode",
		"redis://host?sentinel_password=a&hunter2":         "none of",
		"redis://:hunter2@host/first":                      "database",
		"redis://:hunter2@host?masterset=weir":             `"masterset" is none of addr, db, master_set`,
		"redis://:hunter2@host?ca_file=ca.pem":             "needs TLS",
		"rediss://:hunter2@host?skip_verify=true":          "none of",
		"rediss://:hunter2@host?ca_file=/nonexistent":      "ca_file",
		"rediss://:hunter2@host?cert_file=/nonexistent":    "key_file",
		"redis://:hunter2@host?password_file=/nonexistent": "password_file",
		"redis://:hunter2@host?prefix={a}":                 "prefix",
	} {
		if _, err := ParseTarget(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v, want %q", url, err, want)
		}
	}
}

func TestATargetIsNamedWithoutSecrets(t *testing.T) {
	target := must(ParseTarget(" REDISS://weir:hunter%402@a:26379/2?addr=b:26379&master_set=main&sentinel_password=hunter3\n"))
	options := must(target.options())
	if target.String() != "rediss://a:26379/2" || options.Password != "hunter@2" || options.Sentinel.Password != "hunter3" ||
		len(options.InitAddress) != 2 || options.SelectDB != 2 || options.Sentinel.TLSConfig == nil {
		t.Errorf("%s: %+v", target, options)
	}
}

func TestAPasswordFileIsReadAsEditorsSaveIt(t *testing.T) {
	for _, text := range []string{"pass word", "pass word\n", "\ufeffpass word\r\n\r\n"} {
		target := must(ParseTarget("redis://host?password_file=" + weirtest.Write(t, "password", text)))
		if got := must(target.options()).Password; got != "pass word" {
			t.Errorf("%q gives %q", text, got)
		}
	}
}

// Nodes of different versions share a store, so these change only with the format.
func TestKeysOfFormat1(t *testing.T) {
	key := limit.Key{Limit: "rate", By: limit.ByOrg | limit.ByProject, Subject: limit.Subject{Org: limit.Name{Text: "acme"}, Project: limit.Name{Text: "web"}}}
	if got := newKeyspace("weir").counter(&key); got != "weir:1:{00c}counter:\x00\x04acme\x03\x04rate\x00\x03web" {
		t.Errorf("%q", got)
	}
}

func FuzzCounterNames(f *testing.F) {
	f.Add("")
	f.Add("\x00\xff")
	f.Add("\x00\x00\x1f\xff")
	f.Add(string(appendCounterName(nil, &limit.Key{Limit: "a", By: 31, Subject: limit.Subject{Region: "}", Address: address.Key{4, 1}}})))
	f.Fuzz(func(t *testing.T, name string) {
		if key, ok := parseCounterName(name); ok && string(appendCounterName(nil, &key)) != name {
			t.Errorf("%q reads as %+v", name, key)
		}
	})
}
