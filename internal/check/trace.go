package check

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sort"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxHops = 24
	// hopGap spaces a trace's packets, so that few are sent past the path's end.
	hopGap = 25 * time.Millisecond
	// tracePort is traceroute's, on which nothing listens.
	tracePort = 33434
)

// reply is what a knock drew.
type reply int

const (
	silence     reply = iota
	expired           // A router says that the TTL ran out.
	accepted          // The connection opened.
	reset             // TCP's refusal, which always bears the peer's address.
	closedPort        // ICMP: port unreachable.
	prohibited        // ICMP: administratively prohibited.
	unreachable       // ICMP, or this machine: no route to it.
	forbidden         // This machine's filter would not let the packet out.
)

// hop is the outcome of one knock.
type hop struct {
	reply reply
	// from is the sender of an ICMP message.
	from netip.Addr
}

// knock is one SYN or datagram. The kernel hands ICMP errors to the socket that
// caused them, so it needs no raw socket. Before Linux 5.8 TCP gets no sender.
type knock struct {
	to  netip.AddrPort
	udp bool
	// ttl limits how far it goes, and minTTL how far away an answer may come from.
	ttl, minTTL int
}

func (k knock) send(ctx context.Context, wait time.Duration) hop {
	family, level, ttl, minTTL, recvErr := unix.AF_INET6, unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, unix.IPV6_MINHOPCOUNT, unix.IPV6_RECVERR
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: k.to.Addr().As16(), Port: int(k.to.Port())}
	if k.to.Addr().Is4() {
		family, level, ttl, minTTL, recvErr = unix.AF_INET, unix.IPPROTO_IP, unix.IP_TTL, unix.IP_MINTTL, unix.IP_RECVERR
		to = &unix.SockaddrInet4{Addr: k.to.Addr().As4(), Port: int(k.to.Port())}
	}
	kind, ready := unix.SOCK_STREAM, int16(unix.POLLOUT)
	if k.udp {
		kind, ready = unix.SOCK_DGRAM, unix.POLLIN
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return hop{}
	}
	defer unix.Close(fd)
	for option, value := range map[int]int{ttl: k.ttl, minTTL: k.minTTL, recvErr: 1} {
		if unix.SetsockoptInt(fd, level, option, value) != nil {
			return hop{}
		}
	}
	if err = unix.Connect(fd, to); err == nil && k.udp {
		_, err = unix.Write(fd, []byte{0})
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return hop{reply: replyOf(err)}
	}
	for deadline := time.Now().Add(wait); ctx.Err() == nil && time.Now().Before(deadline); {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: ready}}, 25); n > 0 {
			return answer(fd)
		}
	}
	return hop{}
}

// answer reads the outcome from a socket that has one.
func answer(fd int) hop {
	control := make([]byte, 256)
	if _, n, _, _, err := unix.Recvmsg(fd, make([]byte, 1), control, unix.MSG_ERRQUEUE); err == nil {
		messages, _ := unix.ParseSocketControlMessage(control[:n])
		for _, m := range messages {
			if h, ok := parseICMP(m.Data); ok {
				return h
			}
		}
	}
	switch errno, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR); {
	case err != nil:
		return hop{}
	case errno == 0:
		return hop{reply: accepted}
	case unix.Errno(errno) == unix.EHOSTUNREACH: // With no message to read, it may as well mean "expired".
		return hop{reply: expired}
	default:
		return hop{reply: replyOf(unix.Errno(errno))}
	}
}

func replyOf(err error) reply {
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return reset
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return forbidden
	case errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.EHOSTUNREACH):
		return unreachable
	}
	return silence
}

// parseICMP reads a struct sock_extended_err and the sender's address after it.
func parseICMP(b []byte) (hop, bool) {
	const header = 16
	if len(b) < header+unix.SizeofSockaddrInet4 {
		return hop{}, false
	}
	origin, kind, code, sender := b[4], b[5], b[6], b[header:]
	h := hop{reply: unreachable}
	switch family := binary.NativeEndian.Uint16(sender); {
	case origin == unix.SO_EE_ORIGIN_ICMP && family == unix.AF_INET:
		h.from = netip.AddrFrom4([4]byte(sender[4:8]))
		switch {
		case kind == 11:
			h.reply = expired
		case code == 3:
			h.reply = closedPort
		case code == 9, code == 10, code == 13:
			h.reply = prohibited
		}
	case origin == unix.SO_EE_ORIGIN_ICMP6 && family == unix.AF_INET6 && len(sender) >= 24:
		h.from = netip.AddrFrom16([16]byte(sender[8:24]))
		switch {
		case kind == 3:
			h.reply = expired
		case code == 4:
			h.reply = closedPort
		case code == 1, code == 5, code == 6:
			h.reply = prohibited
		}
	default:
		return hop{}, false
	}
	return h, true
}

// trace knocks with a rising TTL. It returns a hop for each TTL up to the first
// that draws a final answer, or else up to the last that draws any.
func trace(ctx context.Context, to netip.AddrPort, udp bool, wait time.Duration) []hop {
	if udp {
		to = netip.AddrPortFrom(to.Addr(), tracePort)
	}
	hops := make([]hop, maxHops)
	ended, end := context.WithCancel(ctx)
	defer end()
	var group sync.WaitGroup
	for i := 0; i < maxHops && ended.Err() == nil; i++ {
		group.Go(func() {
			if hops[i] = (knock{to: to, udp: udp, ttl: i + 1}).send(ctx, wait); hops[i].reply > expired {
				end()
			}
		})
		select {
		case <-ended.Done():
		case <-time.After(hopGap):
		}
	}
	group.Wait()
	if last := slices.IndexFunc(hops, func(h hop) bool { return h.reply > expired }); last >= 0 {
		return hops[:last+1]
	}
	for len(hops) > 0 && hops[len(hops)-1].reply == silence {
		hops = hops[:len(hops)-1]
	}
	return hops
}

// replyTTL returns the TTL with which a SYN's reply arrives. That is hidden from
// an ordinary user, but a socket can refuse to hear packets below a given one.
func replyTTL(ctx context.Context, to netip.AddrPort, wait time.Duration) int {
	return sort.Search(255, func(ttl int) bool {
		return knock{to: to, ttl: 64, minTTL: ttl + 1}.send(ctx, wait).reply == silence
	})
}

// routersPassed relies on senders starting from 64, 128 or 255.
func routersPassed(ttl int) int {
	for _, initial := range []int{64, 128} {
		if ttl <= initial {
			return initial - ttl
		}
	}
	return 255 - ttl
}
