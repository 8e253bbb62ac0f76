package differential

import "time"

// plan is all that happens in a run. Nothing changes it once it has been drawn.
type plan struct {
	workers   int
	services  []*service
	dialogues []*dialogue // by id
}

type protocol string

const (
	http1 protocol = "HTTP/1"
	http2 protocol = "HTTP/2"
	tcp   protocol = "TCP"
)

// service is some servers that are alike, and their callers, which all start at once.
type service struct {
	habits
	callers []caller
}

type habits struct {
	protocol  protocol
	declared  bool
	endpoints int

	oneThread    bool // it takes the next connection once it has done with the last
	smallBacklog bool
	closes       closeHabit    // HTTP/1
	idleLimit    time.Duration // for closesIdle
	greets       bool          // TCP
	streamLimit  int           // HTTP/2
	window       int           // HTTP/2
}

type closeHabit string

const (
	keepsAlive     closeHabit = "never"
	closesSaying   closeHabit = "after each reply, and says so"
	closesSilently closeHabit = "after each reply, silently"
	closesIdle     closeHabit = "when idle"
)

// caller is one client, with connections of its own.
type caller struct {
	window int // HTTP/2
	// batches follow each other. One of several dialogues is pipelined, or as many streams at once.
	batches [][]*dialogue
}

// dialogue is a request and its reply, a conversation, or the one and then the other.
type dialogue struct {
	id    int
	pause time.Duration // before it

	method         string
	http10         bool
	fresh          bool // it needs a new connection
	last           bool // the request says that the connection is to close
	halfClose      bool // a FIN follows the request
	expects        bool // 100 Continue
	grpc           bool
	request, reply body

	work   time.Duration
	hints  bool // 103 Early Hints
	status int
	early  earliness
	sloppy sloppiness
	goAway bool

	quit     quit
	takeover takeover
	talk     conversation
}

type body struct {
	framing  framing
	size     int
	trailers bool
}

type framing string

const (
	bodiless framing = ""
	sized    framing = "sized"
	chunked  framing = "chunked" // in HTTP/2, with no Content-Length
	unsized  framing = "unsized"
)

// earliness is what a server does with a body once it has replied without it.
type earliness string

const (
	notEarly     earliness = ""
	readsOn      earliness = "reads on"
	lingers      earliness = "half-closes and discards it"
	leavesUnread earliness = "closes with it unread"
)

type sloppiness string

const (
	bareLineFeeds sloppiness = "bare line feeds"
	noReason      sloppiness = "no reason phrase"
	foldedLine    sloppiness = "a folded line"
	rawBytes      sloppiness = "bytes beyond ASCII"
	blankLine     sloppiness = "a blank line after the body"
)

// quit is how one side breaks off an HTTP dialogue.
type quit struct {
	who   side
	stage stage
	how   ending
}

type side string

const (
	theCaller side = "caller"
	theServer side = "server"
)

type stage string

const (
	inHead      stage = "inside the request's head"
	inUpload    stage = "inside the upload"
	atOnce      stage = "right behind the request"
	beforeReply stage = "while the server works"
	inReply     stage = "inside the reply"
)

func (q quit) is(who side, at stage) bool { return q.who == who && q.stage == at }

// mayNotArrive reports a request that its server need not see.
func (q quit) mayNotArrive() bool { return q.stage == inHead || q.stage == atOnce }

type ending string

const (
	byFIN         ending = "FIN"
	byReset       ending = "reset"
	byStreamReset ending = "RST_STREAM"
)

// takeover is how an HTTP dialogue turns into a conversation.
type takeover string

const (
	noTakeover takeover = ""
	byUpgrade  takeover = "after a 101"
	byConnect  takeover = "after CONNECT"
	byReply    takeover = "after a 200 with no length"
	byRequest  takeover = "after a request with no length"
	byStream   takeover = "on an HTTP/2 stream"
)

// conversation is raw bytes both ways. In each round both sides send at once, and then
// the ender sends its parting bytes and ends. After a FIN the other has the last word.
type conversation struct {
	rounds            []round
	ender             side
	how               ending
	parting, lastWord int
}

// round has the bytes that each side sends.
type round struct{ caller, server int }
