package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"weir/configs"
	"weir/userspace/mock"
	"weir/userspace/policy"
	"weir/userspace/sample"
)

const mockControls = `Control calls:
  POST /_mock/reset
  POST /_mock/clock    {"advance": "10m"}, {"to": "2031-01-01T00:00:00Z"} or {"frozen": true}
  POST /_mock/usage    {"client": "ID", "limit": "NAME", "remaining": 0}, with "region" for a bucket of AWS's
  POST /_mock/penalty  penalises the caller's address
  GET  /_mock/state`

func mockCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "mock fedex|fargate|ecs",
		Short: "Serve a throttled sample API, to test clients against",
		Long: "Serve a sample API behind the real engine and the named preset. It needs no privileges, keeps its state in\n" +
			"memory and takes any credentials.\n\n" + mockControls,
		Example:   "  weir mock fedex\n  weir mock fargate --listen 127.0.0.1:0",
		ValidArgs: []string{"fedex", "fargate", "ecs"},
		Args: func(command *cobra.Command, args []string) error {
			if len(args) != 1 || cobra.OnlyValidArgs(command, []string{strings.ToLower(args[0])}) != nil {
				return errors.New("name one API to mock: fedex, fargate or ecs")
			}
			return nil
		},
	}
	flags := command.Flags()
	where := flags.String("listen", "127.0.0.1:8080", "HOST:PORT; port 0 picks a free one. Whoever can connect can control the mock.")
	config := flags.StringP("config", "c", "", "A policy to use in place of the preset.")
	hints := flags.Bool("hints", false, "Send Retry-After and the RateLimit fields, which the real APIs do not promise.")
	command.RunE = func(command *cobra.Command, args []string) error {
		name := strings.ToLower(args[0])
		rules, err := mockPolicy(name, *config)
		if err != nil {
			return err
		}
		rules.Hints = *hints
		listener, err := listenForMock(*where)
		if err != nil {
			return err
		}
		base := "http://" + listener.Addr().String()
		var api mock.API = sample.NewECS(nil)
		try := "AWS_ACCESS_KEY_ID=my-key AWS_SECRET_ACCESS_KEY=any aws --region us-east-1 --endpoint-url " + base +
			" ecs run-task --task-definition job --launch-type FARGATE --count 10"
		if name == "fedex" {
			api, try = sample.NewFedEx(), "curl "+base+"/oauth/token -d 'grant_type=client_credentials&client_id=my-app&client_secret=any'"
		}
		handler := mock.New(api, rules, slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil)))
		fmt.Fprintf(command.OutOrStdout(), "%s\n\nThe %s mock takes any credentials. Try:\n  %s\n\n%s\n", base, name, try, mockControls)
		return serveMock(command.Context(), handler, listener)
	}
	return command
}

func mockPolicy(name, path string) (*policy.Policy, error) {
	if path != "" {
		return policy.Load(path)
	}
	text, err := configs.Presets.ReadFile(name + ".yaml")
	if err != nil {
		return nil, err
	}
	return policy.Parse(name+".yaml", text)
}

// listenForMock takes an address with no host for loopback, since the control calls ask for no credential.
func listenForMock(where string) (net.Listener, error) {
	if strings.HasPrefix(where, ":") {
		where = "127.0.0.1" + where
	}
	listener, err := net.Listen("tcp", where)
	if err != nil {
		return nil, fmt.Errorf("%w; give --listen another HOST:PORT, such as 127.0.0.1:0", err)
	}
	return listener, nil
}

func serveMock(ctx context.Context, handler *mock.Mock, listener net.Listener) error {
	server := &http.Server{Handler: handler, ReadTimeout: time.Minute}
	go handler.Maintain(ctx)
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
