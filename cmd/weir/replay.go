package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"weir/userspace/console"
	"weir/userspace/policy"
	"weir/userspace/replay"
	"weir/userspace/report"
	"weir/userspace/trace"
)

type replayFlags struct {
	config                              func() (string, error)
	against, client, output, html       string
	fields                              map[string]string
	top                                 int
	shadow, showClients, skipBad, quiet bool
}

func replayCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "replay --config FILE [LOG...]",
		Short: "Show what a policy would do to recorded traffic",
		Long: "Run recorded requests through a policy, on their own clock, and show who would have been refused.\n\n" +
			"A LOG is an access log in the combined format or in JSON (nginx, Caddy, Traefik), weir's decision log, or a trace;\n" +
			"plain or gzipped. Several are merged by time. With none, or -, it reads standard input.",
		Example: "  weir replay --config configs/fedex.yaml --client user /var/log/nginx/access.log*\n" +
			"  weir replay --config now.yaml --against next.yaml --html report.html decisions.jsonl",
	}
	flags := command.Flags()
	flags.SortFlags = false
	f := &replayFlags{config: configFlag(command)}
	flags.StringVar(&f.against, "against", "", "A second policy, to compare with the first.")
	flags.StringVar(&f.client, "client", "", "The field that is the client: user, ip, query:NAME, extra1, or a key such as request.headers.X-Api-Key.")
	flags.StringToStringVar(&f.fields, "field", nil, "PART=FIELD, for a log with its own name for time, ip, method, path or another part; may be repeated.")
	flags.StringVarP(&f.output, "output", "o", "text", "text or json for the report, or jsonl for each request's verdict.")
	flags.StringVar(&f.html, "html", "", "Also write the report, with plots, to this file.")
	flags.IntVar(&f.top, "top", 10, "Rows in each table of the report; 0 shows all.")
	flags.BoolVar(&f.shadow, "shadow", false, "Decide as weir run --shadow does.")
	flags.BoolVar(&f.showClients, "show-clients", false, "Show clients in full even if they may be keys or tokens.")
	flags.BoolVar(&f.skipBad, "skip-bad", false, "Count lines that cannot be read, and go on.")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "Show no progress.")
	command.RunE = func(command *cobra.Command, files []string) error {
		signal.Reset(syscall.SIGINT, syscall.SIGTERM) // there is nothing to save, and a read may block
		if err := f.check(files); err != nil {
			return err
		}
		if len(files) == 0 {
			files = []string{trace.Stdin}
		}
		return f.run(command, files)
	}
	return command
}

func (f *replayFlags) check(files []string) error {
	switch f.output = strings.ToLower(f.output); {
	case f.output != "text" && f.output != "json" && f.output != "jsonl":
		return fmt.Errorf("--output %s: give text, json or jsonl", f.output)
	case f.top < 0:
		return errors.New("--top cannot be negative")
	case len(files) == 0 && isTerminal(os.Stdin):
		return errors.New("no log to replay: name one or more files, or pipe one in")
	case f.html != "":
		if err := checkReportPath(f.html); err != nil {
			return fmt.Errorf("--html %s: %w", f.html, err)
		}
	}
	return nil
}

// checkReportPath fails before a long replay, not after. It also keeps `--html access.log*` from replacing a log.
func checkReportPath(path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a plain file")
	} else if err == nil && info.Size() > 0 {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if start, _ := bufio.NewReader(file).Peek(len(report.HTMLStart)); !strings.EqualFold(string(start), report.HTMLStart) {
			return errors.New("it exists and is no report, so it was left untouched: name a new file")
		}
	}
	return unix.Access(filepath.Dir(path), unix.W_OK)
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (f *replayFlags) prepare() (*replay.Replay, *trace.Fields, error) {
	chosen := map[string]string{}
	maps.Copy(chosen, f.fields)
	if f.client != "" {
		chosen["client"] = f.client
	}
	fields, err := trace.NewFields(chosen)
	if err != nil {
		return nil, nil, fmt.Errorf("--field %w", err)
	}
	first, err := f.config()
	if err != nil {
		return nil, nil, err
	}
	run := replay.New(fields, f.showClients)
	for _, path := range []string{first, f.against} {
		if path == "" {
			continue
		}
		rules, err := policy.Load(path)
		if err != nil {
			return nil, nil, err
		}
		rules.Run.Shadow = rules.Run.Shadow || f.shadow
		run.Try(path, rules)
	}
	return run, fields, nil
}

// badLinesShown is how many skipped lines are named.
const badLinesShown = 10

func (f *replayFlags) run(command *cobra.Command, files []string) error {
	run, fields, err := f.prepare()
	if err != nil {
		return err
	}
	out, stderr := bufio.NewWriterSize(command.OutOrStdout(), 64<<10), command.ErrOrStderr()
	defer out.Flush() // the verdicts before a bad line
	streams := f.output == "jsonl"
	progress := replay.NewProgress(run, stderr, isTerminal(stderr))
	defer progress.Clear()
	quiet := f.quiet || streams && isTerminal(command.OutOrStdout())
	options := trace.Options{Fields: fields, Stdin: command.InOrStdin(), Progress: func(done, total int64) {
		if total == 0 {
			out.Flush() // a pipe may have nothing more for a long time; the next write reports a failure
		}
		if !quiet {
			progress.Show(done, total)
		}
	}}
	if skipped := 0; f.skipBad {
		options.Skip = func(bad *trace.LineError) {
			if skipped++; skipped <= badLinesShown {
				progress.Clear()
				console.Line(stderr, "weir: skipped %v", bad)
			}
		}
	}
	records, err := trace.Open(files, options)
	if err != nil {
		return withSkipHint(err)
	}
	defer records.Close()

	tally, tallies := report.NewTally(run), !streams || f.html != ""
	err = run.Run(records, func(record *trace.Record) (err error) {
		if tallies {
			tally.Add(record)
		}
		if streams {
			_, err = out.Write(run.AppendAnswer(out.AvailableBuffer(), record, len(files) > 1))
		}
		return err
	})
	if progress.Clear(); err != nil {
		return withSkipHint(err)
	}
	if run.Requests == 0 && records.Skipped > 0 {
		return errors.New("no line could be read")
	}
	if streams {
		for _, caveat := range report.Caveats(run, records) {
			console.Line(stderr, "weir: %s", caveat)
		}
	}
	return errors.Join(f.write(out, tally.Report(records, f.top)), out.Flush())
}

func withSkipHint(err error) error {
	if _, isLine := errors.AsType[*trace.LineError](err); isLine {
		return fmt.Errorf("%w (--skip-bad goes on past such lines)", err)
	}
	return err
}

func (f *replayFlags) write(out io.Writer, summary *report.Report) (err error) {
	switch f.output {
	case "text":
		err = summary.WriteText(out)
	case "json":
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(summary)
	}
	if err != nil || f.html == "" {
		return err
	}
	var page bytes.Buffer
	if err := summary.WriteHTML(&page); err != nil {
		return err
	}
	return renameio.WriteFile(f.html, page.Bytes(), 0o600) // it names customers
}
