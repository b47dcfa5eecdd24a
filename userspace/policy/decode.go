package policy

import (
	"encoding"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxAliasDepth is how many aliases may lead one through another.
	MaxAliasDepth = 8
	// maxValues bounds the work that aliases can multiply.
	maxValues = 4_000_000
)

// decoder fills a File from YAML nodes. The library's own decoding can neither suggest a key nor go on after a fault.
type decoder struct {
	*Faults
	dir    string
	values int
	depth  int
}

func (d *decoder) fail(node *yaml.Node, format string, args ...any) {
	d.add(node.Line, fmt.Sprintf(format, args...))
}

// enter follows an alias and counts a value. If it returns a node, the caller must restore d.depth.
func (d *decoder) enter(node *yaml.Node) *yaml.Node {
	if d.values++; d.values > maxValues {
		if d.values == maxValues+1 {
			d.fail(node, "the policy has more than %d values once its aliases are expanded", maxValues)
		}
		return nil
	}
	if node.Kind != yaml.AliasNode {
		return node
	}
	if d.depth == MaxAliasDepth {
		d.fail(node, "aliases nest more than %d deep at *%s", MaxAliasDepth, node.Value)
		d.values = maxValues + 1
		return nil
	}
	d.depth++
	return node.Alias
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

func (d *decoder) decode(node *yaml.Node, into reflect.Value, name string, tag reflect.StructTag) {
	defer func(depth int) { d.depth = depth }(d.depth)
	if node = d.enter(node); node == nil {
		return
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	target := into.Addr().Interface()
	if withDefaults, ok := target.(interface{ setDefaults() }); ok {
		withDefaults.setDefaults()
	}
	_, isText := target.(encoding.TextUnmarshaler)
	_, isMapping := target.(Mapping)
	switch {
	case isMapping:
		d.mapping(node, into, name)
	case into.Kind() == reflect.Slice:
		d.list(node, into, name, tag)
	case into.Kind() == reflect.Struct && !isText:
		d.object(node, into, name)
	case node.Kind != yaml.ScalarNode:
		d.fail(node, "%s takes one value, not a list or a mapping; quote a value that begins with [ or {", name)
	case isNull(node):
		d.fail(node, "%s has no value: give one or remove the key", name)
	default:
		if err := SetText(into, tag, node.Value); err != nil {
			d.fail(node, "%s: %v", name, err)
		} else if path, ok := target.(*Path); ok && *path != "" && !filepath.IsAbs(string(*path)) {
			*path = Path(filepath.Join(d.dir, string(*path)))
		}
	}
}

// SetText parses text into a scalar field of File and checks it against the field's tag.
func SetText(field reflect.Value, tag reflect.StructTag, text string) error {
	text = strings.TrimSpace(text)
	if parser, ok := field.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if err := parser.UnmarshalText([]byte(text)); err != nil {
			return err
		}
	} else if err := setPlain(field, tag, text); err != nil {
		return err
	}
	if least, err := parseInteger(tag.Get("min")); err == nil && field.Int() < least {
		return fmt.Errorf("%s is too small: the least is %d", text, least)
	}
	if most, err := parseInteger(tag.Get("max")); err == nil && field.Int() > most {
		return fmt.Errorf("%s is too large: the most is %d", text, most)
	}
	return nil
}

func setPlain(field reflect.Value, tag reflect.StructTag, text string) error {
	switch word := strings.ToLower(text); field.Kind() {
	case reflect.Bool:
		isTrue := slices.Contains([]string{"true", "yes", "on", "1"}, word)
		if !isTrue && !slices.Contains([]string{"false", "no", "off", "0"}, word) {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		field.SetBool(isTrue)
	case reflect.Int64:
		number, err := parseInteger(text)
		field.SetInt(number)
		return err
	default:
		if choices, ok := tag.Lookup("oneof"); ok {
			if words := strings.Split(choices, ","); !slices.Contains(words, word) {
				return fmt.Errorf("unknown value %q%s", text, Suggest(text, words))
			}
			text = word
		}
		field.SetString(text)
	}
	return nil
}

// list takes a lone value for a list of one.
func (d *decoder) list(node *yaml.Node, into reflect.Value, name string, tag reflect.StructTag) {
	items := node.Content
	if node.Kind != yaml.SequenceNode && !isNull(node) {
		items = []*yaml.Node{node}
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		d.decode(item, into.Index(i), name, tag)
	}
}

type pair struct {
	key, value *yaml.Node
	depth      int // of the aliases that led to it
}

// pairs returns a mapping's entries, those merged with << last.
func (d *decoder) pairs(node *yaml.Node, name string) (own, merged []pair) {
	if node.Kind != yaml.MappingNode && !isNull(node) {
		d.fail(node, "%s takes keys with values, such as {key: value}", name)
		return nil, nil
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if key.Kind != yaml.ScalarNode {
			d.fail(key, "a key in %s is not plain text", name)
			continue
		}
		if key.ShortTag() != "!!merge" {
			own = append(own, pair{key, value, d.depth})
			continue
		}
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		for _, source := range sources {
			depth := d.depth
			if source = d.enter(source); source != nil {
				d.values += len(source.Content)
				direct, indirect := d.pairs(source, name)
				merged = append(append(merged, direct...), indirect...)
			}
			d.depth = depth
		}
	}
	return own, merged
}

// each visits a mapping's entries once for each key, as fold spells it.
func (d *decoder) each(node *yaml.Node, name string, fold func(string) string, visit func(key, value *yaml.Node)) {
	own, merged := d.pairs(node, name)
	seen := make(map[string]int, len(own))
	for i, entry := range append(own, merged...) {
		key := fold(entry.key.Value)
		if first, twice := seen[key]; twice {
			if i < len(own) {
				d.fail(entry.key, "%q is in %s twice, first on line %d", entry.key.Value, name, first)
			}
			continue
		}
		seen[key], d.depth = entry.key.Line, entry.depth
		visit(entry.key, entry.value)
	}
}

func (d *decoder) mapping(node *yaml.Node, into reflect.Value, name string) {
	d.each(node, name, strings.TrimSpace, func(key, value *yaml.Node) {
		into.Grow(1)
		into.SetLen(into.Len() + 1)
		entry := into.Index(into.Len() - 1)
		entry.Field(0).SetString(strings.TrimSpace(key.Value))
		d.decode(value, entry.Field(1), key.Value, "")
	})
}

func foldKey(key string) string { return strings.ReplaceAll(strings.ToLower(key), "-", "_") }

func (d *decoder) object(node *yaml.Node, into reflect.Value, name string) {
	keys := make([]string, into.NumField())
	for i := range keys {
		keys[i] = into.Type().Field(i).Tag.Get("yaml")
	}
	given, faults := make([]bool, len(keys)), len(d.List)
	d.each(node, name, foldKey, func(key, value *yaml.Node) {
		i := slices.Index(keys, foldKey(key.Value))
		switch {
		case i >= 0:
			given[i] = true
			d.decode(value, into.Field(i), keys[i], into.Type().Field(i).Tag)
		case strings.Trim(key.Value, "0123456789") == "":
			d.fail(key, "unknown key %q in %s: write numbers without commas", key.Value, name)
		default:
			d.fail(key, "unknown key %q in %s%s", key.Value, name, Suggest(key.Value, keys))
		}
	})
	if len(d.List) > faults {
		return // a key that seems missing is likely the misspelled one
	}
	for i, key := range keys {
		tag := into.Type().Field(i).Tag
		if _, required := tag.Lookup("required"); required && !given[i] {
			d.fail(node, "%s needs the key %q. %s", name, key, tag.Get("doc"))
		}
	}
}
