//go:build interop

package sigv4_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"weir/userspace/sigv4"
)

func TestInteropEveryRegionOfTheSDKIsValid(t *testing.T) {
	// The SDK's folder is taken from where its code was compiled, as sudo's path may have no go command to ask.
	compiled := runtime.FuncForPC(reflect.ValueOf(aws.NewConfig).Pointer())
	source, _ := compiled.FileLine(compiled.Entry())
	data, err := os.ReadFile(filepath.Join(filepath.Dir(source), "../internal/endpoints/awsrulesfn/partitions.json"))
	if err != nil {
		t.Fatal(err)
	}
	var sdk struct {
		Partitions []struct{ Regions map[string]any }
	}
	if err := json.Unmarshal(data, &sdk); err != nil || len(sdk.Partitions) == 0 {
		t.Fatalf("no partitions: %v", err)
	}
	for _, partition := range sdk.Partitions {
		for name := range partition.Regions {
			if isPlace := !strings.HasSuffix(name, "-global"); sigv4.ValidRegion(name) != isPlace {
				t.Errorf("ValidRegion(%q) must be %t: update awsRegions", name, isPlace)
			}
		}
	}
}
