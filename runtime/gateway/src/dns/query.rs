//! A sandbox's query, and the reply to it.

use simple_dns::{OPCODE, Packet, PacketFlag, Question, RCODE, ResourceRecord};

pub const MAX_QUERY: usize = 1232;

pub struct Query<'a>(Packet<'a>);

impl<'a> Query<'a> {
    /// Nothing for what is not one question.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let packet = Packet::parse(bytes.get(..MAX_QUERY).unwrap_or(bytes)).ok()?;
        let is_query =
            !packet.has_flags(PacketFlag::RESPONSE) && packet.opcode() == OPCODE::StandardQuery;
        (is_query && packet.questions.len() == 1).then_some(Self(packet))
    }

    pub fn question(&self) -> &Question<'a> {
        &self.0.questions[0]
    }

    /// With escapes, so that a name with a dot inside a label does not read like another.
    pub fn spelling(&self) -> String {
        let escaped = |label: &[u8]| label.escape_ascii().to_string().replace('.', "\\.");
        let labels: Vec<_> = self.question().qname.as_bytes().map(escaped).collect();
        labels.join(".")
    }

    /// Truncated if it is longer than `room`, and than the client has said that it takes.
    pub fn reply(
        &self,
        code: RCODE,
        answers: Vec<ResourceRecord<'a>>,
        room: usize,
    ) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.0.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(self.question().clone());
        (*reply.rcode_mut(), reply.answers) = (code, answers);

        let offered = self.0.opt().map_or(0, |it| usize::from(it.udp_packet_size));
        let whole = reply.build_bytes_vec_compressed().ok()?;
        if whole.len() <= room.max(offered.min(MAX_QUERY)) {
            return Some(whole);
        }
        reply.answers.clear();
        reply.set_flags(PacketFlag::TRUNCATION);
        reply.build_bytes_vec().ok()
    }
}
