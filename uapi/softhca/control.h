/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The generic netlink family through which the subnet is read and changed.
 * Anyone may read it. A change needs CAP_NET_ADMIN in the first user namespace.
 *
 * A node is named by its GUID, and a port by that and its number: NODE and PORT.
 * Numbers are in host order. A refusal says why in an extended acknowledgment.
 * Commands and attributes are only ever added.
 */
#ifndef SOFTHCA_UAPI_CONTROL_H
#define SOFTHCA_UAPI_CONTROL_H

#define SOFTHCA_CONTROL_FAMILY "softhca"
#define SOFTHCA_CONTROL_VERSION 1
/* Of all that crosses a cable to another host: the handshake, and then the frames. */
#define SOFTHCA_CABLE_VERSION 1

enum {
	SOFTHCA_MAX_NODES = 32768,
	SOFTHCA_MAX_SUBNET_PORTS = 262144,	/* of all nodes together */
	SOFTHCA_MAX_NODE_PORTS = 254,
	SOFTHCA_MAX_HCAS = 128,			/* nodes that run programs */
	SOFTHCA_MAX_HCA_PORTS = 2,
	SOFTHCA_MAX_DESCRIPTION = 64,		/* in bytes */
	SOFTHCA_MAX_LABEL = 64,
	SOFTHCA_MAX_RULES = 16,			/* on one port, but for COUNT and PAUSE */
	SOFTHCA_MAX_PORT_RULES = 64,		/* with those */
	SOFTHCA_MAX_ADDRESS = 300,
	SOFTHCA_MIN_CABLE_TIMEOUT = 1000,	/* in milliseconds */
	SOFTHCA_MAX_CABLE_TIMEOUT = 3600000,
	SOFTHCA_MIN_RATE = 100000,		/* of a timed link, in bits a second */
	SOFTHCA_MAX_SCALE = 1000000,
};

#define SOFTHCA_MAX_RATE 10000000000000ULL
#define SOFTHCA_MAX_LATENCY 10000000000ULL	/* or jitter, in nanoseconds */

/* Each command's attributes; those in brackets are optional. */
enum softhca_control_command {
	/*
	 * A dump: NODE, TYPE, PORTS, SYSTEM, VENDOR, DEVICE, DESCRIPTION, [LABEL], [HCA].
	 * The switch at the far end of a cable to another host has one port, HOST and ADDRESS.
	 */
	SOFTHCA_CMD_GET_NODES = 1,
	/*
	 * [NODE], [DETAIL]. A dump: NODE, PORT, STATE, CUT, WIDTH, SPEED, MTU, their ACTIVE_
	 * forms, [PORT_GUID, LID, LMC], [PEER_NODE, PEER_PORT], [RULE]...; with DETAIL, COUNTERS.
	 * A timed link has TIMED, RATE, LATENCY, JITTER, ACTIVE_RATE and SCALE too.
	 */
	SOFTHCA_CMD_GET_PORTS,
	/*
	 * NODE, PORT..., [CUT], [WIDTH], [SPEED], [MTU], [TIMED], [RATE], [LATENCY], [JITTER],
	 * [COUNTERS]. All but the last set both ends. A link that is not timed takes no
	 * RATE, LATENCY or JITTER, and has forgotten them. No trap is sent until every PORT has
	 * changed. If one is refused, those before it stay changed.
	 */
	SOFTHCA_CMD_SET_PORT,
	/* NODE, PORT, RULE...: all or none. ENOSPC if the port would have too many. */
	SOFTHCA_CMD_ADD_RULES,
	/* [NODE, [PORT]], [TAG] */
	SOFTHCA_CMD_CLEAR_RULES,
	/* HCA, [PORTS]. Each port is cabled to a free switch port. */
	SOFTHCA_CMD_ADD_HCA,
	/*
	 * NEW_NODE..., NEW_PORT..., NEW_CABLE...: replaces every node, the HCAs too. A
	 * topology that is refused changes nothing.
	 */
	SOFTHCA_CMD_LOAD,
	/* If a topology was loaded, replaces it with that of a freshly loaded module. */
	SOFTHCA_CMD_RESET,
	/*
	 * SOCKET, HOST, DESCRIPTION, ADDRESS, TIMEOUT: makes a cable of a connected stream
	 * socket, whose peer is then trusted. EEXIST if that host has one. When the cable ends,
	 * the socket is shut down, and its SO_ERROR is the cause: ETIMEDOUT (silence), ETIME
	 * (the peer took nothing), EPROTO, ENOBUFS (it overran a window), ECONNABORTED
	 * (removed here), or the socket's own error.
	 */
	SOFTHCA_CMD_ADD_CABLE,
	/* [HOST] */
	SOFTHCA_CMD_REMOVE_CABLES,
	/* SCALE */
	SOFTHCA_CMD_SET_SCALE,
	/* Answered with SCALE. */
	SOFTHCA_CMD_GET_SCALE,
};

enum softhca_control_attribute {
	SOFTHCA_A_PAD = 1,
	SOFTHCA_A_NODE,			/* u64 */
	SOFTHCA_A_PORT,			/* u8 */
	SOFTHCA_A_TYPE,			/* u8: enum softhca_node_type */
	SOFTHCA_A_PORTS,		/* u8: how many, without a switch's port 0 */
	SOFTHCA_A_SYSTEM,		/* u64: SystemImageGUID */
	SOFTHCA_A_VENDOR,		/* u32 */
	SOFTHCA_A_DEVICE,		/* u16 */
	SOFTHCA_A_DESCRIPTION,		/* string */
	SOFTHCA_A_LABEL,		/* string: the node's id in the file that it came from */
	SOFTHCA_A_HCA,			/* string: its RDMA device; "" if in another namespace */
	SOFTHCA_A_PORT_GUID,		/* u64 */
	SOFTHCA_A_LID,			/* u16 */
	SOFTHCA_A_LMC,			/* u8 */
	SOFTHCA_A_STATE,		/* u8: as enum ibv_port_state */
	SOFTHCA_A_CUT,			/* u8: 1 if the cable is pulled */
	SOFTHCA_A_WIDTH,		/* u8: the most; as ibv_port_attr's active_width */
	SOFTHCA_A_SPEED,		/* u8: likewise, active_speed */
	SOFTHCA_A_MTU,			/* u8: likewise, enum ibv_mtu */
	SOFTHCA_A_ACTIVE_WIDTH,		/* u8 */
	SOFTHCA_A_ACTIVE_SPEED,		/* u8 */
	SOFTHCA_A_PEER_NODE,		/* u64 */
	SOFTHCA_A_PEER_PORT,		/* u8 */
	SOFTHCA_A_DETAIL,		/* flag */
	SOFTHCA_A_COUNTERS,		/* nested: a u64 of type 2 + enum softhca_port_counter */
	SOFTHCA_A_RULE,			/* nested: enum softhca_rule_attribute */
	/* Nested, with the attributes above. A port or a cable follows its nodes. */
	SOFTHCA_A_NEW_NODE,		/* as GET_NODES gives it */
	SOFTHCA_A_NEW_PORT,		/* INDEX, PORT, PORT_GUID, [LID], [LMC] */
	SOFTHCA_A_NEW_CABLE,		/* INDEX, PORT, PEER_INDEX, PEER_PORT, WIDTH, SPEED, [MTU] */
	SOFTHCA_A_INDEX,		/* u32: which NEW_NODE, from 0 */
	SOFTHCA_A_PEER_INDEX,		/* u32 */
	SOFTHCA_A_SOCKET,		/* u32: a file descriptor */
	SOFTHCA_A_HOST,			/* u16: the other module's parameter "host" */
	SOFTHCA_A_ADDRESS,		/* string: only to be read back */
	SOFTHCA_A_TIMEOUT,		/* u32: the silence that ends a cable, in milliseconds */
	SOFTHCA_A_TAG,			/* u64: only the rules that have it */
	SOFTHCA_A_TIMED,		/* u8: 1 if packets take time to cross the link */
	SOFTHCA_A_RATE,			/* u64: bits a second; 0: its width and speed over SCALE */
	SOFTHCA_A_LATENCY,		/* u64: nanoseconds, one way */
	SOFTHCA_A_JITTER,		/* u64: the most that chance adds to that */
	SOFTHCA_A_ACTIVE_RATE,		/* u64 */
	SOFTHCA_A_SCALE,		/* u32: divides nominal and static rates on timed links */
	SOFTHCA_A_END
};

/* In any nest, type 1 is padding. */
#define SOFTHCA_A_FIRST_COUNTER 2

/* NodeInfo's values. A router is simulated, and routes nothing. */
enum softhca_node_type {
	SOFTHCA_NODE_CA = 1,
	SOFTHCA_NODE_SWITCH,
	SOFTHCA_NODE_ROUTER,
};

/* X(id, the name that perfquery gives it, its bits in the narrowest attribute that has it) */
#define SOFTHCA_PORT_COUNTER_LIST(X)					\
	X(SYMBOL_ERRORS,	"SymbolErrorCounter",		16)	\
	X(LINK_RECOVERIES,	"LinkErrorRecoveryCounter",	8)	\
	X(LINK_DOWNED,		"LinkDownedCounter",		8)	\
	X(RCV_ERRORS,		"PortRcvErrors",		16)	\
	X(REMOTE_ERRORS,	"PortRcvRemotePhysicalErrors",	16)	\
	X(RELAY_ERRORS,		"PortRcvSwitchRelayErrors",	16)	\
	X(XMIT_DISCARDS,	"PortXmitDiscards",		16)	\
	X(XMIT_CONSTRAINT,	"PortXmitConstraintErrors",	8)	\
	X(RCV_CONSTRAINT,	"PortRcvConstraintErrors",	8)	\
	X(LINK_INTEGRITY,	"LocalLinkIntegrityErrors",	4)	\
	X(BUFFER_OVERRUNS,	"ExcessiveBufferOverrunErrors",	4)	\
	X(VL15_DROPPED,		"VL15Dropped",			16)	\
	X(XMIT_WAIT,		"PortXmitWait",			32)	\
	X(XMIT_WORDS,		"PortXmitData",			32)	\
	X(RCV_WORDS,		"PortRcvData",			32)	\
	X(XMIT_PACKETS,		"PortXmitPkts",			32)	\
	X(RCV_PACKETS,		"PortRcvPkts",			32)	\
	X(XMIT_UNICAST,		"PortUnicastXmitPkts",		64)	\
	X(RCV_UNICAST,		"PortUnicastRcvPkts",		64)	\
	X(XMIT_MULTICAST,	"PortMulticastXmitPkts",	64)	\
	X(RCV_MULTICAST,	"PortMulticastRcvPkts",		64)	\
	X(CORRUPT,		"PortLocalPhysicalErrors",	16)	\
	X(MALFORMED,		"PortMalformedPktErrors",	16)	\
	X(BAD_DLID,		"PortDLIDMappingErrors",	16)	\
	X(BAD_VL,		"PortVLMappingErrors",		16)	\
	X(LOOPING,		"PortLoopingErrors",		16)	\
	X(INACTIVE,		"PortInactiveDiscards",		16)	\
	X(OVER_MTU,		"PortNeighborMTUDiscards",	16)	\
	X(LIFETIME,		"PortSwHOQLifetimeLimitDiscards", 16)

#define SOFTHCA_PORT_COUNTER_CONSTANT(id, name, bits) SOFTHCA_PORT_##id,

enum softhca_port_counter {
	SOFTHCA_PORT_COUNTER_LIST(SOFTHCA_PORT_COUNTER_CONSTANT)
	SOFTHCA_PORT_COUNTERS
};

/* A fault rule: docs/reference/faults.md. Each attribute is a u64, and only ACTION is needed. */
enum softhca_rule_attribute {
	SOFTHCA_RULE_ACTION = 2,	/* enum softhca_action */
	SOFTHCA_RULE_US,
	SOFTHCA_RULE_PPM,
	SOFTHCA_RULE_NTH,
	SOFTHCA_RULE_SEED,
	SOFTHCA_RULE_DIRECTION,		/* enum softhca_direction */
	SOFTHCA_RULE_QP,
	SOFTHCA_RULE_OPCODE,		/* enum softhca_packet_op */
	SOFTHCA_RULE_MAD_CLASS,
	SOFTHCA_RULE_MAD_ATTRIBUTE,
	SOFTHCA_RULE_LAST,		/* it hits every match from NTH to this one */
	SOFTHCA_RULE_PEER,		/* the GUID of a node, or of an end port */
	SOFTHCA_RULE_AFTER_US,		/* it matches nothing until it is so old... */
	SOFTHCA_RULE_FOR_US,		/* ...and then only for so long */
	SOFTHCA_RULE_TAG,		/* its adder's, to remove it by */
	SOFTHCA_RULE_MATCHED,		/* read only: packets that passed the filters... */
	SOFTHCA_RULE_HITS,		/* ...and those of them that it acted on */
	SOFTHCA_RULE_END
};

enum softhca_action {
	SOFTHCA_DROP,
	SOFTHCA_DUPLICATE,
	SOFTHCA_DELAY,
	SOFTHCA_REORDER,
	SOFTHCA_CORRUPT,
	SOFTHCA_SLOW_PAGING,		/* it matches page faults, not packets */
	SOFTHCA_COUNT,			/* it does nothing else */
	/*
	 * From the NTH on, packets wait until the rule is removed, and only then meet the
	 * other rules. One that has waited for US goes on without meeting them.
	 */
	SOFTHCA_PAUSE,
};

enum softhca_direction {
	SOFTHCA_TX,
	SOFTHCA_RX,
};

/* What a packet's opcode asks for, at whichever place in its message. Responses come last. */
enum softhca_packet_op {
	SOFTHCA_PKT_SEND,
	SOFTHCA_PKT_WRITE,
	SOFTHCA_PKT_READ,
	SOFTHCA_PKT_CMP_SWAP,
	SOFTHCA_PKT_FETCH_ADD,
	SOFTHCA_PKT_FLUSH,
	SOFTHCA_PKT_ATOMIC_WRITE,
	SOFTHCA_PKT_READ_RESPONSE,
	SOFTHCA_PKT_ACK,
	SOFTHCA_PKT_ATOMIC_ACK,
};

#endif /* SOFTHCA_UAPI_CONTROL_H */
