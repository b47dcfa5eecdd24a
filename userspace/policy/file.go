package policy

import (
	"time"
)

// File is a policy as it is written. Its tags drive decoding, the JSON Schema and the flags of `weir run`:
// yaml is the key, doc says what it means, oneof lists a word's values, min and max bound a number.
type File struct {
	Version         int64                 `yaml:"version" required:"" min:"1" max:"1" doc:"The version of this format: 1."`
	Dialect         string                `yaml:"dialect" oneof:"problem,fedex,aws" doc:"The shape of refusals."`
	Hints           bool                  `yaml:"hints" doc:"Send Retry-After, X-Weir-Limit and the RateLimit fields."`
	Identity        Identity              `yaml:"identity" doc:"How a request's client is verified."`
	Unauthenticated string                `yaml:"unauthenticated" oneof:"refuse,pass" doc:"What a request with no verified client gets."`
	Unlisted        string                `yaml:"unlisted" oneof:"admit,refuse" doc:"What a verified client that the policy does not list gets."`
	TokenService    TokenService          `yaml:"token_service" doc:"Per-address thresholds on the routes that issue tokens."`
	Public          []Route               `yaml:"public" doc:"Routes that need no credential and cost nothing."`
	UsageRoute      *Route                `yaml:"usage_route" doc:"A route on which a client reads its own allowances, for free."`
	Capabilities    Named[[]Member]       `yaml:"capabilities" doc:"Named groups of routes and actions."`
	Limits          Named[LimitEntry]     `yaml:"limits" doc:"Quotas, windows and buckets."`
	Plans           Named[Named[Figures]] `yaml:"plans" doc:"Named sets of overrides."`
	DefaultPlan     string                `yaml:"default_plan" doc:"The plan of an organization that names none."`
	Organizations   Named[Organization]   `yaml:"organizations" doc:"Tenants, with their projects and clients."`
	Addresses       Addresses             `yaml:"addresses" doc:"Addresses and ranges that are treated specially."`
	ECS             ECS                   `yaml:"ecs" doc:"What weir cannot see in a RunTask call."`
	Kubernetes      Kubernetes            `yaml:"kubernetes" doc:"The clusters that may call the admission webhook."`
	Upstreams       []Upstream            `yaml:"upstreams" doc:"Servers for some hosts or routes; run.upstream takes the rest."`
	Guard           Guard                 `yaml:"guard" doc:"What XDP does."`
	Server          Server                `yaml:"server" doc:"Bounds on what one client, and all together, can tie up."`
	Fleet           Fleet                 `yaml:"fleet" doc:"How a node behaves when run.store is set."`
	Run             Run                   `yaml:"run" doc:"The flags of weir run."`
}

func (f *File) setDefaults() {
	*f = File{
		Dialect: DialectProblem, Hints: true, Unauthenticated: Refuse, Unlisted: Admit,
		TokenService: TokenService{Penalty: Duration(10 * time.Minute), PenaltyCovers: CoversToken, MaxAddresses: 2_000_000},
		Addresses:    Addresses{FrontProxies: loopback()},
	}
	f.Guard.setDefaults()
	f.Server.setDefaults()
	f.Fleet.setDefaults()
	f.Run.setDefaults()
}

// Words that the file uses as values.
const (
	DialectProblem = "problem"
	DialectFedEx   = "fedex"
	DialectAWS     = "aws"

	Admit  = "admit"
	Refuse = "refuse"
	Pass   = "pass"

	CoversToken = "token"
	CoversAll   = "all"
)

// Named is a mapping that keeps the file's order.
type Named[T any] []Entry[T]

// Entry is one name of a mapping, with its value.
type Entry[T any] struct {
	Name  string
	Value T
}

// Mapping is implemented by every Named.
type Mapping interface{ isMapping() }

func (Named[T]) isMapping() {}

// TokenService is the per-address half of the policy.
type TokenService struct {
	Routes        []Route               `yaml:"routes" doc:"The routes that issue tokens."`
	Thresholds    Named[ThresholdEntry] `yaml:"thresholds" doc:"Sliding windows; a request that exceeds one earns the penalty."`
	Penalty       Duration              `yaml:"penalty" doc:"How long after its last violation an address is refused."`
	PenaltyCovers string                `yaml:"penalty_covers" oneof:"token,all" doc:"Which requests of a penalised address are refused."`
	Message       string                `yaml:"message" doc:"The text of a penalty's refusal."`
	Shadow        bool                  `yaml:"shadow" doc:"Report penalties without refusing anything."`
	MaxAddresses  int64                 `yaml:"max_addresses" min:"131072" max:"50000000" doc:"How many addresses the agent counts at once; further ones pass uncounted."`
}

// ThresholdEntry is one threshold.
type ThresholdEntry struct {
	Max int64    `yaml:"max" required:"" min:"1" max:"100000" doc:"The most token requests of one address in any span of per."`
	Per Duration `yaml:"per" required:"" doc:"The length of the window."`
}

// LimitEntry is one limit.
type LimitEntry struct {
	By      []string     `yaml:"by" required:"" oneof:"org,project,capability,region,address" doc:"What has a counter of its own; [] is one counter for all."`
	Only    []string     `yaml:"only" doc:"The capabilities that it applies to; all requests if absent."`
	Counts  string       `yaml:"counts" oneof:"requests,runtask-calls,ondemand-launches,spot-launches" doc:"What it counts."`
	Charge  string       `yaml:"charge" oneof:"admitted,always" doc:"always charges refused requests too, while there is room."`
	Quota   *QuotaEntry  `yaml:"quota" doc:"A count per calendar period, from 00:00 UTC."`
	Window  *WindowEntry `yaml:"window" doc:"A count per fixed window, which its first request opens."`
	Bucket  *BucketEntry `yaml:"bucket" doc:"A token bucket, which starts full."`
	Shadow  bool         `yaml:"shadow" doc:"Report refusals without refusing."`
	Message string       `yaml:"message" doc:"The text of its refusals."`
	Code    string       `yaml:"code" doc:"The error code of its refusals in the fedex dialect."`
}

// QuotaEntry is a quota's figures.
type QuotaEntry struct {
	Max Max    `yaml:"max" required:"" doc:"A number, or unlimited."`
	Per string `yaml:"per" required:"" oneof:"day,month" doc:"The calendar period."`
}

// WindowEntry is a window's figures.
type WindowEntry struct {
	Max Max      `yaml:"max" required:"" doc:"A number, or unlimited."`
	Per Duration `yaml:"per" required:"" doc:"The length of the window."`
}

// BucketEntry is a bucket's figures.
type BucketEntry struct {
	Max    Max  `yaml:"max" required:"" doc:"A number, or unlimited."`
	Refill Rate `yaml:"refill" required:"" doc:"Such as 20/s, 0.5/s or 100/5m."`
}

// Figures replace a limit's.
type Figures struct {
	Max    *Max  `yaml:"max" json:"max,omitempty" doc:"A number, or unlimited."`
	Refill *Rate `yaml:"refill" json:"refill,omitempty" doc:"A bucket's refill."`
}

// Organization is a listed tenant.
type Organization struct {
	Plan      string              `yaml:"plan" doc:"One of plans."`
	Overrides Named[Figures]      `yaml:"overrides" doc:"Figures that replace the plan's, by limit."`
	Shadow    bool                `yaml:"shadow" doc:"Report this organization's refusals without refusing."`
	Projects  Named[ProjectEntry] `yaml:"projects" doc:"Its projects."`
}

// ProjectEntry is a listed project.
type ProjectEntry struct {
	Clients   []string       `yaml:"clients" doc:"OAuth client ids, names of API keys, or AWS access key ids."`
	Overrides Named[Figures] `yaml:"overrides" doc:"Figures that replace the organization's, for limits keyed by project."`
}

// Addresses are the address lists.
type Addresses struct {
	Allow          []Prefix `yaml:"allow" doc:"Never counted, penalised or blocked."`
	Block          []Prefix `yaml:"block" doc:"Refused, and dropped on guarded ports."`
	TrustedProxies []Prefix `yaml:"trusted_proxies" doc:"Peers whose X-Forwarded-For or PROXY header is believed."`
	FrontProxies   []Prefix `yaml:"front_proxies" doc:"Peers that may call the check endpoint and assert a header identity."`
}

// ECS describes the control plane behind weir.
type ECS struct {
	Clusters Named[ECSCluster] `yaml:"clusters" doc:"By cluster name."`
}

// ECSCluster is one ECS cluster.
type ECSCluster struct {
	DefaultStrategy []ProviderEntry `yaml:"default_strategy" required:"" doc:"What a RunTask with no launch type and no strategy uses."`
}

// ProviderEntry is one entry of a capacity provider strategy.
type ProviderEntry struct {
	Provider string `yaml:"provider" required:"" doc:"FARGATE, FARGATE_SPOT or another provider."`
	Base     int64  `yaml:"base" min:"0" max:"100000" doc:"Tasks that go to it first."`
	Weight   int64  `yaml:"weight" min:"0" max:"1000" doc:"Its share of the rest."`
}

// Kubernetes lists the callers of the admission webhook.
type Kubernetes struct {
	ClientCA Path                     `yaml:"client_ca" doc:"A PEM file of the authorities that sign clusters' client certificates."`
	Clusters Named[KubernetesCluster] `yaml:"clusters" doc:"By a name of your choice."`
}

// KubernetesCluster is one API server.
type KubernetesCluster struct {
	Account    string  `yaml:"account" required:"" doc:"The organization whose buckets its pods draw on."`
	Project    string  `yaml:"project" doc:"The project within it; the cluster's name if absent."`
	Region     string  `yaml:"region" required:"" doc:"Its AWS region."`
	Token      *Digest `yaml:"token" doc:"The SHA-256 of the bearer token that it sends."`
	CommonName string  `yaml:"common_name" doc:"The subject of the client certificate that it shows instead."`
}

// Upstream is a server for some of the requests.
type Upstream struct {
	URL    string   `yaml:"url" required:"" doc:"http://, https://, h2c:// or unix:PATH."`
	Hosts  []string `yaml:"hosts" doc:"Host names, or *.example.com; any host if absent."`
	Routes []Route  `yaml:"routes" doc:"Any route if absent."`
}
