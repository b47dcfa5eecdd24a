//go:build interop

package front_test

import (
	"testing"

	bootstrap "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	authz "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"sigs.k8s.io/yaml"

	"weir/userspace/runtask"
)

func TestInteropEnvoyRecipeMeetsItsProtos(t *testing.T) {
	for choice, admits := range map[string]bool{refuseWhileDown: false, admitWhileDown: true} {
		var config bootstrap.Bootstrap
		if err := protojson.Unmarshal(must(yaml.YAMLToJSONStrict([]byte(recipe("envoy/envoy.yaml", choice)))), &config); err != nil {
			t.Fatal(err)
		}
		var filter *authz.ExtAuthz
		// The generated rules stop at a typed_config, and this walk does not.
		err := protorange.Range(config.ProtoReflect(), func(path protopath.Values) error {
			message, ok := path.Index(-1).Value.Interface().(protoreflect.Message)
			if !ok {
				return nil
			}
			if found, ok := message.Interface().(*authz.ExtAuthz); ok {
				filter = found
			}
			if checked, ok := message.Interface().(interface{ ValidateAll() error }); ok {
				return checked.ValidateAll()
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		if filter.GetFailureModeAllow() != admits || filter.GetWithRequestBody().GetMaxRequestBytes() != runtask.MaxBody {
			t.Errorf("with %q, the filter is %v", choice, filter)
		}
		isHTTP2 := map[string]bool{}
		for _, cluster := range config.StaticResources.Clusters {
			isHTTP2[cluster.Name] = cluster.TypedExtensionProtocolOptions != nil
		}
		if name := filter.GetGrpcService().GetEnvoyGrpc().GetClusterName(); !isHTTP2[name] {
			t.Errorf("the filter calls %q, which is no gRPC cluster", name)
		}
	}
}
