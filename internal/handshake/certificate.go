package handshake

import (
	"cmp"
	"crypto/x509"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// Trust says where a certificate's chain leads.
type Trust string

// The system's own store is left out on purpose: that is where an inspector's
// CA gets installed.
const (
	Public   Trust = "public"
	Expected Trust = "expected"
	Private  Trust = "private"
)

// Certificate describes what the peer showed. Its strings are the peer's.
type Certificate struct {
	Issuer string
	// Names are the hosts that it is made out to, and ForName says whether the
	// hello's name is among them.
	Names   []string
	ForName bool
	Trust   Trust
	// InDate says whether this machine's clock is within its validity.
	InDate bool
	// Chain is what the peer sent, its own certificate first.
	Chain []*x509.Certificate
}

// Valid reports whether the certificate is good for the name under the public
// roots or the expected CAs.
func (c *Certificate) Valid() bool { return c.Trust != Private && c.ForName && c.InDate }

// IssuedBy reports whether the chain leads to one of roots. Name and date are
// separate questions.
func (c *Certificate) IssuedBy(roots *x509.CertPool) bool {
	leaf := c.Chain[0]
	opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, cert := range c.Chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	if !c.InDate {
		opts.CurrentTime = leaf.NotBefore.Add(leaf.NotAfter.Sub(leaf.NotBefore) / 2)
	}
	_, err := leaf.Verify(opts)
	return err == nil
}

func judge(chain []*x509.Certificate, h Hello, now time.Time) *Certificate {
	leaf := chain[0]
	c := &Certificate{
		Issuer:  issuer(leaf),
		Names:   slices.Clone(leaf.DNSNames),
		ForName: leaf.VerifyHostname(h.Name) == nil,
		Trust:   Private,
		InDate:  !now.Before(leaf.NotBefore) && !now.After(leaf.NotAfter),
		Chain:   chain,
	}
	for _, ip := range leaf.IPAddresses {
		c.Names = append(c.Names, ip.String())
	}
	if len(c.Names) == 0 && leaf.Subject.CommonName != "" {
		c.Names = []string{leaf.Subject.CommonName}
	}
	if expected := x509.NewCertPool(); expected.AppendCertsFromPEM(h.ExpectedCA) && c.IssuedBy(expected) {
		c.Trust = Expected
	} else if c.IssuedBy(publicRoots()) {
		c.Trust = Public
	}
	return c
}

func issuer(cert *x509.Certificate) string {
	name, orgs := cert.Issuer.CommonName, cert.Issuer.Organization
	if name != "" && len(orgs) > 0 && orgs[0] != name {
		return name + " (" + orgs[0] + ")"
	}
	return cmp.Or(name, cert.Issuer.String(), "an unnamed issuer")
}

// publicRoots is Mozilla's list, parsed when first needed.
var publicRoots = sync.OnceValue(func() *x509.CertPool {
	pool := x509.NewCertPool()
	for root := range bundle.Roots() {
		if cert, err := x509.ParseCertificate(root.Certificate); err == nil {
			pool.AddCertWithConstraint(cert, root.Constraint)
		}
	}
	return pool
})
