//! The `#[fxtrace::instrument]` attribute. Use it through `fxtrace`, with the `instrument` feature.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Block, Expr, ItemFn, LitStr, ReturnType, Stmt, Token, parse_macro_input, parse_quote};

#[allow(missing_docs, reason = "`fxtrace` documents its re-export")]
#[proc_macro_attribute]
pub fn instrument(
    options: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let options = parse_macro_input!(options as Options);
    let mut function = parse_macro_input!(function as ItemFn);
    let event = options.event(&function.sig.ident.unraw().to_string());
    if function.sig.asyncness.is_some() {
        let (hint, body) = (return_type_hint(&function.sig.output), &function.block.stmts);
        *function.block = parse_quote!({
            ::fxtrace::task!(#event).wrap(async move { #hint #(#body)* }).await
        });
    } else if let Some(future) = returned_async_block(&mut function.block) {
        *future = parse_quote!(::fxtrace::task!(#event).wrap(#future));
    } else {
        function.block.stmts.insert(0, parse_quote!(::fxtrace::duration!(#event);));
    }
    function.into_token_stream().into()
}

/// A category, then a name, then `"key" => value` arguments. Each may be left out.
struct Options {
    category: Option<LitStr>,
    name: Option<LitStr>,
    arguments: TokenStream,
}

impl Parse for Options {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let label = || {
            if !input.peek(LitStr) || input.peek2(Token![=>]) {
                return Ok(None);
            }
            let label = input.parse()?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
            syn::Result::Ok(Some(label))
        };
        let (category, name) = (label()?, label()?);
        if !input.is_empty() && !input.peek2(Token![=>]) {
            return Err(input.error(r#"expected `"category", "name", "key" => value`"#));
        }
        Ok(Self { category, name, arguments: input.parse()? })
    }
}

impl Options {
    /// What the SDK's macros take.
    fn event(self, function: &str) -> TokenStream {
        let category = self.category.map_or(quote!(::core::module_path!()), |it| quote!(#it));
        let name = self.name.map_or(quote!(#function), |it| quote!(#it));
        let arguments = self.arguments;
        quote!(#category, #name, #arguments)
    }
}

/// An async block has no declared type for its `return`s to coerce to, so a first one supplies it.
fn return_type_hint(output: &ReturnType) -> Option<TokenStream> {
    let ReturnType::Type(_, returned) = output else { return None };
    (!is_unnameable(returned.to_token_stream())).then(|| {
        quote! {
            if let ::core::option::Option::Some(never) = ::core::option::Option::None::<#returned> {
                return never;
            }
        }
    })
}

fn is_unnameable(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == "impl",
        TokenTree::Punct(mark) => mark.as_char() == '!',
        TokenTree::Group(group) => is_unnameable(group.stream()),
        TokenTree::Literal(_) => false,
    })
}

/// The `async` block that a function ends in, bare or in the `Box::pin` that `async-trait` writes.
fn returned_async_block(body: &mut Block) -> Option<&mut Expr> {
    let Stmt::Expr(last, None) = body.stmts.last_mut()? else { return None };
    let is_pin = |function: &Expr| matches!(function, Expr::Path(it) if it.path.segments.last().is_some_and(|it| it.ident == "pin"));
    let future = match last {
        Expr::Call(call) => is_pin(&call.func).then(|| call.args.first_mut())??,
        _ => last,
    };
    matches!(future, Expr::Async(_)).then_some(future)
}
