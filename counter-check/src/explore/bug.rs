//! Deliberate bugs, which show that the explorer would notice if a rule were broken.

/// Each is planted in a simulated server, and stands for a mistake that a store could make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bug {
    /// Any client reads and updates any entry, whatever its witness.
    WitnessIgnored,
    /// Only reads heed the witness; any client's publish gives an entry its value.
    PublishUnvouched,
    /// A witness stays posted for ever, so a copy can inherit it.
    WitnessKept,
    /// A writer counts as having flushed as soon as it has been asked to.
    RequestTakenAsMet,
    /// A guarded commit does not check its counters' bounds.
    BoundsIgnored,
    /// A guarded commit does not check that its tokens are unused.
    UsedTokenIgnored,
    /// A guarded commit draws on a hold that is not lent, or too small.
    LoanIgnored,
    /// A guarded commit applies a chunk whose number has been declined.
    DeclineIgnored,
    /// The row of a reservation stays open when it ends.
    EndingForgotten,
    /// Every open reservation counts as past its deadline.
    DeadlineIgnored,
    /// No reservation is ever found to be past its deadline.
    NothingDue,
    /// A folder takes the pending adds that it read before it had their counters' locks.
    FoldUnchecked,
    /// A fold deletes every pending add up to the last that it took, as if they committed in order.
    FoldByCursor,
    /// A merge sees only a counter's first member, and an erasure only the counter `x`.
    MembersUnseen,
    /// A poll sees only the marks that are acknowledged, as if a delivery left none.
    DeliveryUnmarked,
    /// An acknowledgement that a later delivery has overtaken changes nothing.
    LateAcknowledgementIgnored,
    /// A partition writes although what the transaction had read has changed.
    ExpectationsIgnored,
    /// A partition applies a part of a chunk whatever the writer's mark.
    MarkIgnored,
    /// A partition always says that the writer's mark had been just below the chunk's number.
    PreviousMarkHidden,
    /// The client sends a request again when its reply is lost, as a Cluster client does by default.
    BlindResend,
    /// A failover takes tokens, members and marks back, and leaves the counters as they were.
    CountersOutliveFailover,
    /// After a crash of the database, a driver connects again and goes on with its transaction.
    SilentReconnect,
    /// A rewrite of a journal that is in use reports success, and leaves the old file in place.
    RewriteForgotten,
}
