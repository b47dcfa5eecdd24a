package configs_test

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"weir/userspace/policy"
)

// manual returns the text of each page, by its path.
func manual(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../docs/*.md")
	pages := map[string]string{}
	for _, path := range append(paths, "../README.md", "../CHANGELOG.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(text)
	}
	return pages
}

func TestTheManualNamesEveryKeyOfThePolicy(t *testing.T) {
	var code string
	for _, text := range manual(t) {
		code += strings.Join(regexp.MustCompile("(?s)```.*?```|`[^`]*`").FindAllString(text, -1), " ")
	}
	var visit func(reflect.Type)
	visit = func(of reflect.Type) {
		switch of.Kind() {
		case reflect.Pointer, reflect.Slice:
			visit(of.Elem())
		case reflect.Struct:
			for field := range of.Fields() {
				if key := field.Tag.Get("yaml"); key != "" && !regexp.MustCompile(`\b`+key+`\b`).MatchString(code) {
					t.Errorf("no page has the key %s of %s", key, of.Name())
				}
				if field.IsExported() {
					visit(field.Type)
				}
			}
		}
	}
	visit(reflect.TypeFor[policy.File]())
}

func TestTheReferencesExampleIsAPolicy(t *testing.T) {
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(manual(t)["../docs/policy.md"])
	if _, err := policy.Parse("policy.md", []byte(example[1])); err != nil {
		t.Error(err)
	}
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	pages := manual(t)
	for path, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			heading := regexp.MustCompile(`(?im)^#+ \W*` + strings.ReplaceAll(link[2], "-", `\W+`) + `\W*$`)
			if _, err := os.Stat(target); err != nil || link[2] != "" && !heading.MatchString(strings.ReplaceAll(pages[target], "'", "")) {
				t.Errorf("%s: %s leads nowhere", path, link[0])
			}
		}
	}
}
