//go:build interop

package sigv4_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"weir/userspace/sigv4"
)

func TestInteropEveryRegionOfTheSDKIsValid(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/aws/aws-sdk-go-v2").Output()
	if err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "internal/endpoints/awsrulesfn/partitions.json"))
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
