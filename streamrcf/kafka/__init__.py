"""The Kafka clients of every command, and the topics that streamrcf owns.

aiokafka provides the connections, the wire protocol and the record codecs. Its consumer and producer are not used:
they request topic auto-creation, ignore the error code of OffsetFetch, decompress without a limit, overflow the
sequence number, and block all connection attempts behind one unresponsive broker.
"""
