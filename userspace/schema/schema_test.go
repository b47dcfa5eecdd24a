package schema_test

import (
	"bytes"
	"io/fs"
	"os"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"

	"weir/configs"
	"weir/userspace/policy"
	"weir/userspace/schema"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func validator() func(text []byte) error {
	compiler := jsonschema.NewCompiler()
	must(0, compiler.AddResource("policy.schema.json", must(jsonschema.UnmarshalJSON(bytes.NewReader(must(schema.Generate()))))))
	compiled := compiler.MustCompile("policy.schema.json")
	return func(text []byte) error {
		return compiled.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(must(yaml.YAMLToJSON(text))))))
	}
}

func TestCommittedSchemaIsCurrent(t *testing.T) {
	if !bytes.Equal(must(os.ReadFile("../../configs/policy.schema.json")), must(schema.Generate())) {
		t.Error("the policy's types have changed: run `go run ./cmd/weir schema > configs/policy.schema.json`")
	}
}

func TestPresetsAreValid(t *testing.T) {
	validate, names := validator(), must(fs.Glob(configs.Presets, "*.yaml"))
	if len(names) == 0 {
		t.Fatal("no presets")
	}
	for _, name := range names {
		if err := validate(must(configs.Presets.ReadFile(name))); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSchemaAgreesWithTheParser(t *testing.T) {
	validate := validator()
	for isValid, snippets := range map[bool][]string{
		true: {
			"public: GET /health", "public:", "guard:", "identity: {api_key: }", "guard: {ports: {port: 80}}",
			"server: {max_header: 8KiB, max_body: 1000, idle_timeout: 1h30m, stop_timeout: 7d, stall_timeout: 0.5s}",
			"limits: {a: {by: org, bucket: {max: unlimited, refill: 100/5m}}, b: {by: [], bucket: {max: 500_000, refill: 0.5/s}}}",
			"organizations: {111122223333: {projects: {web: {clients: [12345]}}}}",
		},
		false: {
			"dialet: aws", "dialect: soap", "hints: maybe", "guard: {ports: [{port: 65536}]}", "guard: {ports: [{count: agent}]}",
			"server: {idle_timeout: 10}", "server: {idle_timeout: soon}", "server: {max_header: 1}", "server: {max_body: 1 ton}",
			"limits: {a: {by: [tenant], quota: {max: 1, per: day}}}", "limits: {a: {by: org, quota: {max: -1, per: day}}}",
			"limits: {a: {by: org, quota: {max: many, per: day}}}", "limits: {a: {by: org, bucket: {max: 1, refill: 20}}}",
			"limits: {a: }", "identity: {api_key: {keys: {web: secret}}}", "identity: {jwt: }",
		},
	} {
		for _, snippet := range snippets {
			text := []byte("version: 1\n" + snippet)
			_, parsing := policy.Parse("policy.yaml", text)
			if validating := validate(text); (parsing == nil) != isValid || (validating == nil) != isValid {
				t.Errorf("%s\nthe parser: %v\nthe schema: %v", snippet, parsing, validating)
			}
		}
	}
}
