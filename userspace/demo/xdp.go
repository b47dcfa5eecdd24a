package demo

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"time"

	"go.yaml.in/yaml/v3"

	"weir/configs"
	"weir/userspace/lab"
	"weir/userspace/policy"
	"weir/userspace/sample"
)

var bareService = netip.AddrPortFrom(lab.SecondEdge4, barePort)

// startGuard puts a token service on a second link, with FedEx's thresholds in XDP and no proxy.
func (d *demo) startGuard(ctx context.Context) error {
	text, err := configs.Presets.ReadFile("fedex.yaml")
	if err != nil {
		return err
	}
	var preset map[string]any
	if err := yaml.Unmarshal(text, &preset); err != nil {
		return err
	}
	if text, err = yaml.Marshal(map[string]any{"version": 1, "token_service": preset["token_service"]}); err != nil {
		return err
	}
	config, err := d.write("guard.yaml", fmt.Appendf(text, "guard: {on_penalty: drop, ports: [{port: %d, count: http}]}\n", barePort))
	if err != nil {
		return err
	}
	if _, err := d.site.pair.AddSecondLink(); err != nil {
		return err
	}
	d.bareAPI = sample.NewFedEx()
	if d.bareURL, err = d.site.serve(bareService.String(), d.bareAPI); err != nil {
		return err
	}
	d.guard, err = d.startAgent(ctx, "guard", config, policy.Run{Interface: []string{lab.SecondEdgeInterface}})
	return err
}

const knocks = 20

func (d *demo) guardStory() string {
	most, _ := d.guard.burst()
	return fmt.Sprintf("A second token service has no proxy before it. The kernel counts its requests, under on_penalty: drop. "+
		"An address asks %d times, then tries %d new connections.", most+1, knocks)
}

func (d *demo) showGuard(ctx context.Context, found *findings) error {
	most, per := d.guard.burst()
	eager, neighbour, client := d.newVisitor(ctx, d.bareURL), d.newVisitor(ctx, d.bareURL), d.newClientID("eager")
	before, began := d.bareAPI.TokenRequests(), time.Now()
	issued := eager.askTokens(tokenRoute, client, most).served()
	answers := eager.askInVain(client)
	found.mustFit(began, per)
	if eager.err != nil {
		return eager.err
	}
	found.exactly(fmt.Sprintf("tokens issued to %s", eager.address), issued, most)
	found.exactly(fmt.Sprintf("answers to request %d", most+1), answers, 0)
	found.exactly("requests reached the token service", d.bareAPI.TokenRequests()-before, most)

	earlier, err := d.guard.packets(ctx)
	if err != nil {
		return err
	}
	if err := d.site.knock(ctx, eager.address, bareService, knocks); err != nil {
		return err
	}
	// The neighbour's packets queue behind the knocks, so once it is served XDP has seen those.
	var after findings
	after.neighbourGetsToken(neighbour, d.newClientID("neighbour"))
	later, err := d.guard.packets(ctx)
	// Its first connections are still retransmitting, and those packets are dropped too.
	found.between("of its packets dropped in the kernel", later["drop penalised"]-earlier["drop penalised"], knocks, math.MaxInt32)
	found.rows = append(found.rows, after.rows...)
	return errors.Join(err, neighbour.err)
}

// askInVain sends a token request that should get no answer, and returns how many it got. The wait starts once the
// request is sent, so no stall can keep it from being sent.
func (v *visitor) askInVain(client string) (answers int64) {
	request, err := v.tokenRequest(tokenRoute, client)
	if v.err = errors.Join(v.err, err); v.err != nil {
		return 0
	}
	ctx, cancel := context.WithTimeout(v.ctx, patience)
	defer cancel()
	conn, err := v.dial(ctx, "tcp", request.Host)
	if v.err = err; err != nil {
		return 0
	}
	defer conn.Close()
	if v.err = errors.Join(request.Write(conn), conn.SetReadDeadline(time.Now().Add(time.Second))); v.err != nil {
		return 0
	}
	read, _ := conn.Read(make([]byte, 1)) // a reset and a timeout are both no answer
	return int64(read)
}

const (
	floodKnocks  = 20_000
	callsInFlood = 500
	// provokeSeconds bounds the requests that should get an address shed: this many seconds' worth.
	provokeSeconds = 20
)

var mainService = netip.AddrPortFrom(lab.Edge4, fedexPort)

func (d *demo) floodStory() string {
	shed := d.main.rules.Guard.Shed
	return english.Sprintf("A penalised address that asks over %d times a second is shed: XDP leaves it %d connections and %d packets a second. "+
		"One does so, then opens %d connections while its neighbour makes %d calls.", shed.Above, shed.Connections, shed.Packets, floodKnocks, callsInFlood)
}

// provoke asks for tokens until the agent closes a connection, as it does to an address that is shed.
func (v *visitor) provoke(route, client string, most int64) (said replies) {
	for v.err == nil && said.count() < most && !said.last().closes {
		said = append(said, v.askTokens(route, client, 1)...)
	}
	return said
}

// awaitShedding knocks until XDP has heard from the agent, which a busy machine can delay, and returns XDP's counts.
func (d *demo) awaitShedding(ctx context.Context, source netip.Addr, before map[string]int64) (map[string]int64, error) {
	shed := d.main.rules.Guard.Shed
	for began := time.Now(); ; {
		if err := d.site.knock(ctx, source, mainService, 3*shed.Connections); err != nil {
			return nil, err
		}
		counts, err := d.main.packets(ctx)
		if err != nil || counts["drop shed"] > before["drop shed"] || time.Since(began) > shed.Quiet.Std() {
			return counts, err
		}
	}
}

func (d *demo) showFlood(ctx context.Context, found *findings) error {
	shed := d.main.rules.Guard.Shed
	flooder, neighbour := d.newVisitor(ctx, d.main.url), d.newVisitor(ctx, d.main.url)
	token := neighbour.logIn(d.newClientID("neighbour"))
	earlier, err := d.main.packets(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	refused := flooder.provoke(tokenRoute, d.newClientID("flooder"), provokeSeconds*shed.Above).with(http.StatusForbidden, "burst")
	most := shed.Above + 1
	if time.Since(began) >= time.Second { // it was not fast enough from the start
		most = refused.count()
	}
	if !refused.last().closes { // at twice the rate that sheds, its requests would have taken this long
		found.mustFit(began, provokeSeconds/2*time.Second)
	}
	found.between(fmt.Sprintf("requests of %s refused with 403 before it was shed", flooder.address), refused.count(), shed.Above+1, most)
	began = time.Now()
	if refused.last().closes {
		if earlier, err = d.awaitShedding(ctx, flooder.address, earlier); err != nil {
			return err
		}
	}

	flooded := make(chan error)
	go func() { flooded <- d.site.knock(ctx, flooder.address, mainService, floodKnocks) }()
	served := neighbour.call(ratesRoute, token, callsInFlood).served()
	if err := errors.Join(<-flooded, flooder.err, neighbour.err); err != nil {
		return err
	}
	later, err := d.main.packets(ctx)
	found.mustFit(began, shed.Quiet.Std())
	seconds := int64(time.Since(began)/time.Second) + 2 // those that it may have touched
	// A busy veth loses packets before XDP sees them.
	found.between("of its packets dropped in XDP, before any socket", later["drop shed"]-earlier["drop shed"], floodKnocks/20, 2*floodKnocks)
	found.between("passed, within its allowance", later["pass allowance"]-earlier["pass allowance"], 0, seconds*(shed.Connections+shed.Packets))
	found.exactly(fmt.Sprintf("calls of its neighbour, %s, served meanwhile", neighbour.address), served, callsInFlood)
	return err
}
