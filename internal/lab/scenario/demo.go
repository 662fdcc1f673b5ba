package scenario

import (
	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab/api"
)

// Demo is three answers that stop half-way and look the same to the client. It needs only nft.
func Demo() (cases []Case) {
	for _, s := range []*Scenario{
		{Name: "The server stops writing", Want: verdict.Silent, Make: silence},
		{Name: "A router drops this one connection", Want: verdict.FlowDropped, Make: dropMidFlow},
		{Name: "The line beyond the second router goes dead", Want: verdict.PathDown, Make: pathDown},
	} {
		cases = append(cases, Case{s, Variant{Client: Go, At: api.MidText, Routers: 3, Hop: 1}})
	}
	return cases
}
