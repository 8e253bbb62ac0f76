package main

import _ "embed" // for the texts

// What --help says of each command. The first paragraph of each also goes into
// docs/reference/cli.md, as does the whole of weirHelp.
var (
	//go:embed help/weir.txt
	weirHelp string
	//go:embed help/check.txt
	checkHelp string
	//go:embed help/stat.txt
	statHelp string
	//go:embed help/routes.txt
	routesHelp string
	//go:embed help/edges.txt
	edgesHelp string
	//go:embed help/endpoints.txt
	endpointsHelp string
	//go:embed help/inbound.txt
	inboundHelp string
	//go:embed help/tap.txt
	tapHelp string
	//go:embed help/inject.txt
	injectHelp string
	//go:embed help/version.txt
	versionHelp string
)
