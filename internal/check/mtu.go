package check

import (
	"context"
	"fmt"

	"streamwatch/correlate/verdict"
)

const (
	// smallMSS fits the smallest link that IPv4 allows for.
	smallMSS = 536
	// fullSegments is a header size that fills two Ethernet segments, and that
	// servers still accept.
	fullSegments = 4000
	// sizesAtOnce finds the MTU to the byte in three rounds.
	sizesAtOnce = 10
)

// headers is the size of the IP and TCP headers, without options.
func (c *checker) headers() int {
	if c.peer.Addr().Is4() {
		return 40
	}
	return 60
}

// packetSize returns the size of a connection's full packets.
func (c *checker) packetSize(o outcome) int {
	const timestamps, timestampsSize = 1, 12 // TCPI_OPT_TIMESTAMPS
	size := int(o.info.Snd_mss) + c.headers()
	if o.info.Options&timestamps != 0 {
		size += timestampsSize
	}
	return size
}

// blackHole reports whether an exchange that fills segments works only with
// small ones, and finds the largest that pass.
func (c *checker) blackHole(ctx context.Context) (finding, bool) {
	if c.route.local || c.tunProxy() {
		return finding{}, false
	}
	passes := func(mss int) bool { return c.ask(ctx, message{padding: fullSegments}, mss, c.brief()).reply != nil }
	if first := together([]int{smallMSS, 0}, passes); !first[0] || first[1] {
		return finding{}, false
	}
	c.say(Running, "finding the largest packet that passes")
	good, bad := smallMSS, max(c.route.mtu, 1500)-c.headers()
	for bad-good > 1 && ctx.Err() == nil {
		var sizes []int
		step := max(1, (bad-good+sizesAtOnce)/(sizesAtOnce+1))
		for mss := good + step; mss < bad; mss += step {
			sizes = append(sizes, mss)
		}
		// A pass is proof and a failure may be chance, so the largest pass counts.
		for i, passed := range together(sizes, passes) {
			if passed {
				good = sizes[i]
			}
		}
		bad = min(bad, good+step)
	}
	mtu := good + c.headers()
	v := verdict.MTUBlackHole
	if c.route.tunnel {
		v = verdict.VPNMTUBlackHole
	}
	return proven(v,
		fmt.Sprintf("the same exchange passes in packets of up to %d bytes, and hangs in larger ones", mtu),
		fmt.Sprintf("%s has MTU %d, and no notice comes back that its packets are too big", c.route.device, c.route.mtu)).
		advising(fmt.Sprintf("Run `sudo ip link set %s mtu %d`. %s", c.route.device, mtu, v.Advice)), true
}
