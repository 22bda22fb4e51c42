# A Combat client of an event channel.
#
#   tclsh peer.tcl CHANNEL consume   prints "ready", then each event's value, one to a line
#   tclsh peer.tcl CHANNEL supply    pushes the values that the omniORB peer calls "common"
#   tclsh peer.tcl ROOT deploy       finds the factory by name, makes a channel, and pulls what it has pushed
package require combat

# Combat has no option to listen on one address.
rename socket tcl_socket
# tclint-disable-next-line redefined-builtin
proc socket {args} {
    if {[lindex $args 0] eq "-server"} {
        set args [linsert $args 2 -myaddr 127.0.0.1]
    }
    tcl_socket {*}$args
}

fconfigure stdout -buffering line -encoding utf-8
# With any other native code set, Combat labels its strings with that one and still writes Latin-1.
lassign [corba::init -ORBHostName 127.0.0.1 -ORBNativeCodeSet iso8859-1 {*}$argv] reference verb
set channel [corba::string_to_object $reference]

proc call {target result operation args} {
    set parameters [lmap {type value} $args {list in $type}]
    corba::dii $target [list $result $operation $parameters {}] {*}[lmap {type value} $args {set value}]
}

if {$verb eq "deploy"} {
    set factory [call $channel Object resolve_str string EventChannelFactory]
    set made [call $factory Object create_channel string combat]
    set from [call [call $made Object for_consumers] Object obtain_pull_supplier]
    call $from void connect_pull_consumer Object 0
    set to [call [call $made Object for_suppliers] Object obtain_push_consumer]
    call $to void connect_push_supplier Object 0
    call $to void push any {double 0.25}
    puts "[call $made boolean is_alive] [call $from any pull]"
    call $made void destroy
    exit
}

if {$verb eq "supply"} {
    set proxy [call [call $channel Object for_suppliers] Object obtain_push_consumer]
    call $proxy void connect_push_supplier Object 0
    set fix {struct IDL:Kinds/Fix:1.0 {quality octet latitude double year short serial {long long}}}
    foreach event [list \
        {long -7} \
        {double 0.1} \
        [list string "caf\u00e9"] \
        [list $fix [list quality \x01 latitude -2.25 year 3 serial -1099511627776]] \
        [list wstring "\u0416\u65e5 x"] \
    ] {
        call $proxy void push any $event
    }
    call $proxy void disconnect_push_consumer
    exit
}

combat::ir add {{module {IDL:omg.org/CosEventComm:1.0 CosEventComm 1.0} {
    {interface {IDL:omg.org/CosEventComm/PushConsumer:1.0 PushConsumer 1.0} {} {
        {operation {IDL:omg.org/CosEventComm/PushConsumer/push:1.0 push 1.0} void {{in data any}} {}}
        {operation {IDL:omg.org/CosEventComm/PushConsumer/disconnect_push_consumer:1.0 disconnect_push_consumer 1.0} void {} {}}
    }}
}}}

itcl::class Printer {
    inherit PortableServer::ServantBase
    public method _Interface {} { return "IDL:omg.org/CosEventComm/PushConsumer:1.0" }
    public method push {event} { puts [lindex $event 1] }
    public method disconnect_push_consumer {} { puts disconnected }
}

set poa [corba::resolve_initial_references RootPOA]
[$poa the_POAManager] activate
set proxy [call [call $channel Object for_consumers] Object obtain_push_supplier]
call $proxy void connect_push_consumer Object [$poa servant_to_reference [Printer #auto]]
puts ready
vwait forever
