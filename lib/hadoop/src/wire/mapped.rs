//! The macro for a message whose fields match those of a plain struct, one to one.

/// Declares messages as `messages!` does, and implements [`Carries`](super::Carries) for the plain
/// struct after `for`. Each line fills the plain field of the same name.
///
/// | A line that has | Is read with | Is written with |
/// |---|---|---|
/// | `name: Type` | `Carries::unpack` | `Carries::pack` |
/// | `name: Type => need("the id")` | `need(name, "the id")`, or any other function | `some` |
/// | `name: Type => or_default written by unless_empty` | `or_default(name)` | `unless_empty` |
///
/// - Lines are read from the top, so the first bad one gives the error, and an argument may use an
///   earlier field. The order on the wire is that of the numbers.
/// - `name as other: Type` fills the plain field `other`.
/// - `..value` after the last line gives the plain fields that the message lacks.
/// - A `wire only` block has the fields that the plain struct lacks. Each is written as the value after
///   its `=`. It is ignored when read, unless `=> check` names a function, which runs first.
macro_rules! mapped_messages {
    ($(
        $(#[$meta:meta])*
        struct $name:ident for $plain:ident {
            $(
                $(#[$field_meta:meta])*
                $tag:literal $how:tt $field:ident $(as $plain_field:ident)?: $type:ty
                $(=> $read:ident $(($argument:expr))? $(written by $write:ident)?)?,
            )+
            $(..$rest:expr)?
        }
        $(wire only {
            $($extra_tag:literal $extra_how:tt $extra:ident: $extra_type:ty = $value:expr $(=> $check:ident)?,)+
        })?
    )+) => {$(
        messages! {
            $(#[$meta])*
            struct $name {
                $($(#[$field_meta])* $tag $how $field: $type,)+
                $($($extra_tag $extra_how $extra: $extra_type,)+)?
            }
        }

        impl $crate::wire::Carries<$plain> for $name {
            fn pack($plain { $($($plain_field:)? $field,)+ .. }: &$plain) -> Self {
                Self {
                    $($field: mapped_messages!(@write $field $($read $($write)?)?),)+
                    $($($extra: $value,)+)?
                }
            }

            fn unpack(self) -> $crate::wire::Decoded<$plain> {
                $($($($check(self.$extra)?;)?)+)?
                $(let $field = mapped_messages!(@read (self.$field) $($read $($argument)?)?)?;)+
                Ok($plain { $($($plain_field:)? $field,)+ $(..$rest)? })
            }
        }
    )+};
    (@write $field:ident) => { $crate::wire::pack($field) };
    (@write $field:ident $read:ident) => { $crate::wire::some($field) };
    (@write $field:ident $read:ident $write:ident) => { $write($field) };
    (@read ($field:expr)) => { $crate::wire::Carries::unpack($field) };
    (@read ($field:expr) $read:ident $($argument:expr)?) => { $read($field $(, $argument)?) };
}
