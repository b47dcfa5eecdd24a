// Package schema describes the policy file as a JSON Schema, for editors. `weir check` remains the judge: it also
// knows which names refer to what.
package schema

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strconv"
	"strings"

	"weir/userspace/limit"
	"weir/userspace/policy"
)

type node = map[string]any

// Generate returns the schema, from the types and tags of policy.File.
func Generate() ([]byte, error) {
	defaults, err := policy.Parse("defaults", []byte("version: 1"))
	if err != nil {
		return nil, err
	}
	root := describe(reflect.ValueOf(defaults.File), "")
	root["$schema"], root["title"], root["type"] = "http://json-schema.org/draft-07/schema#", "weir policy", "object"
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

const duration = `(\d{1,3} ?d|(\d+(\.\d+)? ?(us|ms|s|m|h) ?)+)`

// scalar describes the types that have a spelling of their own, and returns nil for the others.
func scalar(value reflect.Value) node {
	switch value.Addr().Interface().(type) {
	case *policy.Duration:
		return node{"type": "string", "pattern": "^" + duration + "$"}
	case *policy.Rate:
		return node{"type": "string", "pattern": `^[\d_]+(\.\d+)? ?/ ?(s|sec|second|m|min|minute|h|hour|d|day|` + duration + ")$"}
	case *policy.Max:
		return node{"type": []string{"integer", "string"}, "minimum": 0, "maximum": int64(limit.MaxCount), "pattern": `^(unlimited|[\d_]+)$`}
	case *policy.Size:
		return node{"type": []string{"integer", "string"}, "pattern": `^\d+ ?(B|[kKMG]B|[KMG]iB)?$`}
	case *policy.Digest:
		return node{"type": "string", "pattern": `^(sha256:)?[0-9a-fA-F]{64}$`}
	case encoding.TextUnmarshaler:
		return node{"type": "string"}
	}
	return nil
}

// describe takes a value, which is the default, and the tag of its field.
func describe(value reflect.Value, tag reflect.StructTag) node {
	kind := value.Type()
	if kind.Kind() == reflect.Pointer {
		return describe(reflect.Zero(kind.Elem()), tag)
	}
	addressable := reflect.New(kind).Elem()
	addressable.Set(value)
	_, isMapping := value.Interface().(policy.Mapping)
	switch spelled := scalar(addressable); {
	case spelled != nil:
		return bounded(spelled, tag)
	case isMapping:
		return node{"type": []string{"object", "null"}, "additionalProperties": describe(reflect.Zero(kind.Elem().Field(1).Type), "")}
	case kind.Kind() == reflect.Slice: // a lone value stands for a list of one
		item := describe(reflect.Zero(kind.Elem()), tag)
		return node{"anyOf": []node{{"type": []string{"array", "null"}, "items": item}, item}}
	case kind.Kind() == reflect.Struct:
		return object(value)
	case kind.Kind() == reflect.Bool:
		return node{"type": "boolean"}
	case kind.Kind() == reflect.Int64:
		return bounded(node{"type": "integer"}, tag)
	case tag.Get("oneof") != "":
		return node{"enum": strings.Split(tag.Get("oneof"), ",")}
	}
	return node{"type": []string{"string", "number"}} // such as an AWS account
}

func bounded(described node, tag reflect.StructTag) node {
	for key, keyword := range map[string]string{"min": "minimum", "max": "maximum"} {
		if bound, err := strconv.ParseInt(tag.Get(key), 10, 64); err == nil {
			described[keyword] = bound
		}
	}
	return described
}

func object(value reflect.Value) node {
	properties, required := node{}, []string(nil)
	for field, initial := range value.Fields() {
		key, property := field.Tag.Get("yaml"), describe(initial, field.Tag)
		properties[key], property["description"] = property, field.Tag.Get("doc")
		if _, isRequired := field.Tag.Lookup("required"); isRequired {
			required = append(required, key)
		} else if !initial.IsZero() {
			switch initial := initial.Interface().(type) {
			case policy.Duration:
				property["default"] = initial.Std().String()
			case string, bool, int64, policy.Size:
				property["default"] = initial
			}
		}
	}
	described := node{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
	if required != nil {
		described["type"], described["required"] = "object", required
	}
	return described
}
