package replay_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"weir/userspace/report"
	"weir/userspace/trace"
)

const (
	benchLines = 100_000
	userAgent  = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
)

// Each format's arguments are the address, the client, the path, then the time in each spelling.
const (
	traceFormat    = `{"time":"%[4]s","ip":"%[1]s","method":"POST","path":"%[3]s","client":"%[2]s"}`
	decisionFormat = `{"time":"%[4]s","ip":"%[1]s","method":"POST","path":"%[3]s","client":"%[2]s","verdict":"allow"}`
	combinedFormat = `%[1]s - %[2]s [%[5]s] "POST %[3]s HTTP/1.1" 200 1532 "-" "` + userAgent + `"`
	nginxFormat    = `{"time_local":"%[5]s","msec":"%.3[6]f","remote_addr":"%[1]s","remote_user":"%[2]s","request":"POST %[3]s HTTP/1.1",` +
		`"status":"200","body_bytes_sent":"1532","request_time":"0.012","http_referer":"","http_user_agent":"` + userAgent + `"}`
	caddyFormat = `{"level":"info","ts":%.7[6]f,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"%[1]s",` +
		`"remote_port":"51234","client_ip":"%[1]s","proto":"HTTP/2.0","method":"POST","host":"api.example.com","uri":"%[3]s",` +
		`"headers":{"User-Agent":["` + userAgent + `"],"Accept":["*/*"],"Content-Type":["application/json"],"Authorization":["REDACTED"]},` +
		`"tls":{"resumed":false,"version":772,"cipher_suite":4865,"proto":"h2","server_name":"api.example.com"}},"bytes_read":211,` +
		`"user_id":"%[2]s","duration":0.012345678,"size":1532,"status":200,"resp_headers":{"Server":["Caddy"],"Content-Type":["application/json"]}}`
	traefikFormat = `{"ClientAddr":"%[1]s:51234","ClientHost":"%[1]s","ClientPort":"51234","ClientUsername":"%[2]s","DownstreamContentSize":1532,` +
		`"DownstreamStatus":200,"Duration":12345678,"OriginContentSize":1532,"OriginDuration":12245678,"OriginStatus":200,"Overhead":100000,` +
		`"RequestAddr":"api.example.com","RequestContentSize":211,"RequestCount":81234,"RequestHost":"api.example.com","RequestMethod":"POST",` +
		`"RequestPath":"%[3]s","RequestPort":"-","RequestProtocol":"HTTP/2.0","RequestScheme":"https","RetryAttempts":0,"RouterName":"api@file",` +
		`"ServiceAddr":"10.0.0.5:9000","ServiceName":"api@file","ServiceURL":"http://10.0.0.5:9000","StartLocal":"%[4]s","StartUTC":"%[4]s",` +
		`"entryPointName":"websecure","level":"info","msg":"","time":"%[4]s"}`
)

// generate writes 2,000 requests a second from 5,000 clients, a few of them busy enough to be refused.
func generate(format string) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	clients := rand.NewZipf(random, 1.1, 1, 4999)
	paths := []string{"/track/v1/trackingnumbers", "/track/v1/tcn?locale=en_US", "/rate/v1/rates/quotes", "/ship/v1/shipments/794843185271"}
	log := make([]byte, 0, benchLines*(len(format)+100))
	for i := range benchLines {
		at, client, path := evening.Add(time.Duration(i)*503*time.Microsecond), clients.Uint64(), paths[random.IntN(len(paths))]
		if i%50 == 0 {
			path = "/oauth/token"
		}
		log = fmt.Appendf(log, format+"\n", fmt.Sprintf("10.1.%d.%d", client>>8, client&255), fmt.Sprint("shop-", client), path,
			at.Format(time.RFC3339Nano), at.Format("02/Jan/2006:15:04:05 -0700"), float64(at.UnixMicro())/1e6)
	}
	return log
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for an unknown target
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// benchmark reads, decides under the FedEx preset, and makes the report. Its lines/s are per second of CPU, garbage
// collection included, so other work on the machine changes them little.
func benchmark(b *testing.B, log []byte) {
	rules, before := preset("fedex"), cpuTime()
	for b.Loop() {
		run, records := start(rules, bytes.NewReader(log), "")
		tally := report.NewTally(run)
		if err := run.Run(records, func(record *trace.Record) error { tally.Add(record); return nil }); err != nil {
			b.Fatal(err)
		}
		if summed := tally.Report(records, 10).Policies[0]; summed.Allowed+summed.Refused != benchLines || summed.Allowed < benchLines/2 || summed.Refused == 0 {
			b.Fatalf("%d allowed, %d refused", summed.Allowed, summed.Refused)
		}
	}
	b.ReportMetric(float64(b.N)*benchLines/(cpuTime()-before).Seconds(), "lines/s")
}

func BenchmarkReplayTrace(b *testing.B)       { benchmark(b, generate(traceFormat)) }
func BenchmarkReplayDecisionLog(b *testing.B) { benchmark(b, generate(decisionFormat)) }
func BenchmarkReplayCombined(b *testing.B)    { benchmark(b, generate(combinedFormat)) }
func BenchmarkReplayNginxJSON(b *testing.B)   { benchmark(b, generate(nginxFormat)) }
func BenchmarkReplayCaddy(b *testing.B)       { benchmark(b, generate(caddyFormat)) }
func BenchmarkReplayTraefik(b *testing.B)     { benchmark(b, generate(traefikFormat)) }

func BenchmarkReplayCombinedGzip(b *testing.B) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	must(packer.Write(generate(combinedFormat)))
	packer.Close()
	benchmark(b, packed.Bytes())
}
